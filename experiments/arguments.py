"""The command line of a study that only draws."""

import argparse
from pathlib import Path

from jaxtpc.io.files import make_folder


def output_folder(description: str | None) -> Path:
    """The folder that `-o` names, made if need be."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-o", type=Path, required=True)
    make_folder(folder := parser.parse_args().o)
    return folder
