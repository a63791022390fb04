"""HEPData submissions, written and validated by `hepdata_lib`."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from jaxtpc.errors import InputError, extra
from jaxtpc.io.files import check_writable, writing

DIGITS = 17  # all that a float has: the library's 5 would merge narrow bins, and spoil a covariance's inverse


class Observable(NamedTuple):
    """`bounds` holds the lower and the upper edge of each bin."""

    name: str
    units: str
    bounds: np.ndarray


class Spectrum(NamedTuple):
    """`quantity` is a name and its units. A source's `shifts` are the signed changes as it goes down, and up."""

    observables: Sequence[Observable]
    quantity: tuple[str, str]
    values: np.ndarray
    shifts: Mapping[str, np.ndarray]
    covariances: Mapping[str, np.ndarray]


def write_hepdata(path: Path, spectra: Sequence[Spectrum]) -> None:
    """The archive that HEPData takes: for each spectrum a table of values, and one of covariances."""
    if not path.name.endswith(".tar.gz"):
        raise InputError(f"{path}: a submission's name must end in .tar.gz")
    check_writable(path)
    library = extra("hepdata_lib", "hepdata")

    def variable(name: str, units: str, values: np.ndarray) -> Any:
        binned = values.ndim == 2
        cells = values.tolist() if binned else [value if np.isfinite(value) else "-" for value in values.tolist()]
        made = library.Variable(
            name, is_independent=binned, is_binned=binned, units=units, values=cells, zero_uncertainties_warning=False
        )
        made.digits = DIGITS
        return made

    def add_table(name: str, description: str, variables: list[Any]) -> None:
        table = library.Table(name)
        table.description, table.location, table.variables = description, "Unfolded data", variables
        submission.add_table(table)

    submission = library.Submission()
    for number, (observables, (quantity, quantity_units), values, shifts, covariances) in enumerate(spectra, 1):
        name, measured = ", ".join(each.name for each in observables), variable(quantity, quantity_units, values)
        for source, sides in shifts.items():
            uncertainty = library.Uncertainty(source, is_symmetric=False)  # it writes opposite sides as one number
            uncertainty.values = np.where(np.isfinite(values), sides, 0).T.tolist()  # a missing value has none
            measured.add_uncertainty(uncertainty)
        add_table(
            f"Table {number}", f"{quantity} against {name}", [*(variable(*each) for each in observables), measured]
        )
        pairs = [
            variable(each.name, each.units, each.bounds[index.ravel()])
            for index in np.indices((len(values),) * 2)
            for each in observables
        ]
        matrices = {"total": np.sum(list(covariances.values()), axis=0), **covariances}
        squared = f"({quantity_units})^2" * bool(quantity_units)
        columns = [variable(f"Covariance, {source}", squared, m.ravel()) for source, m in matrices.items()]
        add_table(f"Table {number}, covariance", f"Covariance of {quantity} against {name}", pairs + columns)
    # The library always leaves its archive in the working folder.
    with writing(path) as temporary, TemporaryDirectory() as folder, chdir(folder):
        submission.create_files("tables")
        shutil.copyfile("submission.tar.gz", temporary)
