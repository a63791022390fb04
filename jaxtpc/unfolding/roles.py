"""The columns of a sample that are not features: weights, passes and the cross-section, in any spelling."""

import re

from jaxtpc.io.columns import canonical
from jaxtpc.io.names import Name, is_spelling

_WEIGHT = "(event|evt|ev)?weights?"
_PASSES = "pass(es|ed)?"
_LEVELS = {"sim": "(sim|reco)", "gen": "(gen|truth)"}
ROLES = {
    # A name that ends in "up" or "down" is a variation's.
    "weight": Name(
        _WEIGHT,
        doubtful=r"(?!.*((?<!pile)(?<!pile_)up|down|dn)$)(.*(weight(?!ed)|wgt|wght).*|w|wts?)",
        instead=("sim_weight", "gen_weight"),
    ),
    **{f"{level}_weight": Name(f"{level}{_WEIGHT}") for level in _LEVELS},
    **{
        f"passes_{level}": Name(f"{_PASSES}{names}|{names}{_PASSES}", doubtful=_PASSES)
        for level, names in _LEVELS.items()
    },
    "cross_section": Name("crosssections?", "pb", doubtful="crosssec.*|xs(ec.*)?"),
}


def roles_at(*levels: str) -> dict[str, Name]:
    """The weights and passes that these levels read."""
    own = [name for level in levels for name in (f"{level}_weight", f"passes_{level}")]
    return {name: ROLES[name] for name in ("weight", *own)}


def is_feature(column: str) -> bool:
    """
    >>> [is_feature(name) for name in ("Weight", "sim_weight_up", "gen_passes", "sim_btag_weight")]
    [False, False, False, True]
    """
    return not (re.match("((sim|gen)_)?weight_", canonical(column)) or is_spelling(column, roles_at(*_LEVELS)))


def is_surely_no_weight(column: str, observed: bool) -> bool:
    """Whether it is a feature by its prefix, as `sim_btag_weight` is, or the particle level of `observed` events."""
    level, _, rest = canonical(column).partition("_")
    is_named_feature = (
        level in _LEVELS
        and is_feature(column)
        and not re.fullmatch("(ev(en)?t_?|mc_?)?(wgh?t|wts?)|mc_?weights?", rest)
    )
    return is_named_feature or (observed and level == "gen")
