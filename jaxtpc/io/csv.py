"""CSV tables, as programs and spreadsheets save them."""

import re
from collections.abc import Sequence
from io import StringIO
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from jaxtpc.errors import InputError
from jaxtpc.io.files import read_text

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 2**20  # characters
_FORMULA = r"^([=+\-@\t\r])"


def read_csv(path: Path, landmarks: Sequence[str]) -> pd.DataFrame:
    """The table whose header holds one of the columns `landmarks`, in which `*` stands for any name.

    That column tells which line is the header, and the character beside it is the separator.
    """
    text = read_text(path)
    names = "|".join(re.escape(name).replace("_", "[_ ]").replace(r"\*", r"\w+") for name in landmarks)
    name, separators = rf"""[ "']*(?:{names})[ "']*""", f"([{_SEPARATORS}])"
    beside = rf"(?:^#?|(?<=[\r{_SEPARATORS}])){name}{separators}|(?:{separators}|^#?){name}(?:\r|$)"
    candidates = list(re.finditer(beside, text[:_HEADER_WITHIN], re.IGNORECASE | re.MULTILINE))
    # A comment may mention the columns; it is the header only if nothing else is.
    found = min(candidates, key=lambda match: text.startswith("#", _line_start(text, match.start())), default=None)
    if not found:
        raise InputError(f"no header line with a column {landmarks[0]!r}; name the columns")
    separator = found[1] or found[2] or ","
    body = text[_line_start(text, found.start()) :].lstrip("# ")
    decimal = "," if separator != "," and re.search(r"\d,\d", body) else "."
    layout = {"sep": separator, "skipinitialspace": True}
    # Read apart from the rest, since pandas would rename a repeated column and hide it.
    header = pd.read_csv(StringIO(body), header=None, nrows=1, dtype=str, na_filter=False, **layout).iloc[0]
    frame = pd.read_csv(StringIO(body), decimal=decimal, dtype_backend="numpy_nullable", **layout)
    if not isinstance(frame.index, pd.RangeIndex):
        raise InputError("its rows hold more values than the header has names; name every column")
    last = body[_line_start(body, len(body.rstrip("\r\n "))) :]
    if last.count(separator) < len(header) - 1 and '"' not in last:
        raise InputError("its last row has fewer values than the header has names; check that it is not cut short")
    if re.search(rf'(?m)(?:^|[{separator}])[ "]*0\d', body):  # an identifier such as strax's run "007123" is text
        whole = [i for i, dtype in enumerate(frame.dtypes) if dtype.kind in "iu"]
        for name, column in pd.read_csv(StringIO(body), usecols=whole, dtype=str, **layout).items():
            if column.str.match(r"0\d").any():
                frame[name] = column
    return frame.set_axis(header, axis=1)


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    """Write a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = [name for name, column in frame.items() if pd.api.types.infer_dtype(column) == "string"]
    frame = frame.assign(**{name: frame[name].str.replace(_FORMULA, r"'\1", regex=True) for name in text})
    frame = frame.rename(columns=lambda name: re.sub(_FORMULA, r"'\1", name))
    pyarrow.csv.write_csv(pa.Table.from_pandas(frame, preserve_index=False), path)


def _line_start(text: str, index: int) -> int:
    return max(text.rfind(end, 0, index) for end in "\r\n") + 1
