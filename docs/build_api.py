"""Write docs/api.md from the docstrings of `jaxtpc.__all__`.

python docs/build_api.py
"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jaxtpc

PAGE = Path(__file__).with_name("api.md")
SECTIONS = {  # by the package that a name lives in
    "detector": "Detectors",
    "reconstruction": "Reconstructing",
    "calibration": "Reconstructing",
    "inference": "Any simulator",
    "unfolding": "Unfolding distributions",
    "jets": "Jets",
    "nn": "Networks",
    "plots": "Figures",
    "errors": "Errors",
}
HIDDEN = "self", "cls", "parent", "name"  # Flax gives every module the last two
INTERNAL = re.compile(  # methods that other modules need, and users do not
    r"_\w+|point_on_disc|(mean_)?light_collection|top_light|shares_of|tubes_at|furthest_s2|area_per_electron|flagged"
    r"|quantity|of"
)
INTRODUCTION = """\
<!-- Edit the docstrings, then run: python docs/build_api.py -->
# API reference

Every name is an attribute of `jaxtpc`, and what is not listed may change. A `key` is a JAX key or an integer seed.
The examples assume `from jaxtpc import *`, `import jax`,
`import jax.numpy as jnp` and `import numpy as np`."""


def signature(name: str, thing: Any) -> str:
    """Without annotations, whose shapes would bury the arguments."""
    if isinstance(thing, property) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return name
    hidden = HIDDEN if hasattr(thing, "init_with_output") else HIDDEN[:2]
    given = inspect.signature(thing).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in given if each.name not in hidden])
    return name + str(bare).replace("'", '"').replace("<factory>", "...")


def markdown(docstring: str) -> str:
    """With each run of doctests fenced."""
    return re.sub(r"(?m)^>>>.*(\n.+)*", lambda found: f"```pycon\n{found[0]}\n```", inspect.cleandoc(docstring))


def members(owner: type) -> Iterator[str]:
    """A line for each documented method and property that jaxtpc adds to the class's foreign bases."""
    own = [each for each in owner.__mro__ if each.__module__.startswith("jaxtpc")]
    for name, member in (item for each in own for item in vars(each).items()):
        is_code = inspect.isfunction(member) or isinstance(member, property | staticmethod | classmethod)
        if is_code and member.__doc__ and not INTERNAL.fullmatch(name) and not hasattr(own[-1].__base__, name):
            prose = " ".join(member.__doc__.partition(">>>")[0].split())
            yield f"- `{signature(name, getattr(owner, name))}`: {prose}"


def entry(name: str) -> str:
    thing = getattr(jaxtpc, name)
    listed = "\n".join(members(thing)) if inspect.isclass(thing) else ""
    return "\n\n".join(filter(None, [f"### {name}", f"`{signature(name, thing)}`", markdown(thing.__doc__), listed]))


def page() -> str:
    groups: dict[str, list[str]] = {title: [] for title in SECTIONS.values()}
    for name in jaxtpc.__all__:
        package = getattr(jaxtpc, name).__module__.split(".")[1]
        groups.setdefault(SECTIONS.get(package, package.capitalize()), []).append(name)
    index = [f"- [{title}](#{title.lower().replace(' ', '-')}): `{'`, `'.join(groups[title])}`" for title in groups]
    parts = [INTRODUCTION, "\n".join(index)]
    for title, names in groups.items():
        parts += [f"## {title}", *map(entry, names)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
