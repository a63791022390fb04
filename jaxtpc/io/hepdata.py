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


class Spectrum(NamedTuple):
    """`observable` and `quantity` are each a name and its units."""

    observable: tuple[str, str]
    quantity: tuple[str, str]
    edges: np.ndarray
    values: np.ndarray
    covariances: Mapping[str, np.ndarray]


def write_hepdata(path: Path, spectra: Sequence[Spectrum]) -> None:
    """The archive that HEPData takes: for each spectrum a table of values, and one of covariances."""
    if not path.name.endswith(".tar.gz"):
        raise InputError(f"{path}: a submission's name must end in .tar.gz")
    check_writable(path)
    library = extra("hepdata_lib", "hepdata")

    def variable(name: str, units: str, values: Any) -> Any:
        binned = np.ndim(values) == 2
        return library.Variable(name, is_independent=binned, is_binned=binned, units=units, values=values.tolist())

    def add_table(name: str, description: str, variables: list[Any]) -> None:
        table = library.Table(name)
        table.description, table.location, table.variables = description, "Unfolded data", variables
        submission.add_table(table)

    submission = library.Submission()
    for number, ((name, units), (quantity, quantity_units), edges, values, covariances) in enumerate(spectra, 1):
        bins, measured = np.column_stack([edges[:-1], edges[1:]]), variable(quantity, quantity_units, values)
        for source, matrix in covariances.items():
            uncertainty = library.Uncertainty(source)
            uncertainty.values = np.sqrt(np.diag(matrix)).tolist()
            measured.add_uncertainty(uncertainty)
        add_table(f"Table {number}", f"{quantity} against {name}", [variable(name, units, bins), measured])
        pairs = [variable(name, units, bins[index.ravel()]) for index in np.indices((len(bins),) * 2)]
        matrices = {"total": np.sum(list(covariances.values()), axis=0), **covariances}
        squared = f"({quantity_units})^2" * bool(quantity_units)
        columns = [variable(f"Covariance, {source}", squared, m.ravel()) for source, m in matrices.items()]
        add_table(f"Table {number}, covariance", f"Covariance of {quantity} against {name}", pairs + columns)
    # The library always leaves its archive in the working folder.
    with writing(path) as temporary, TemporaryDirectory() as folder, chdir(folder):
        submission.create_files("tables")
        shutil.copyfile("submission.tar.gz", temporary)
