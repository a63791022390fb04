"""Figures to files."""

from collections.abc import Iterable
from pathlib import Path

from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from jaxtpc.io.files import writing


def save_pdf(path: Path, figures: Iterable[Figure], title: str, creator: str = "jaxtpc") -> None:
    """Write the figures as the pages of one file, atomically, each under `title`."""
    with writing(path) as temporary, PdfPages(temporary, metadata={"Creator": creator}) as pdf:
        for figure in figures:
            figure.suptitle(title, parse_math=False)
            pdf.savefig(figure)


def save_png(path: Path, figure: Figure) -> None:
    """Write one figure atomically."""
    with writing(path) as temporary:
        figure.savefig(temporary, dpi=110)
