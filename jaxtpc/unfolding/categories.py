"""Columns of text as features: an indicator `NAME=LABEL` for each category."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxtpc.errors import InputError, unknown
from jaxtpc.io.columns import MISSING

MOST_CATEGORIES = 50


def categories_of(name: str, column: Any, read: np.ndarray | None = None) -> list[str]:
    """The labels in the rows that are `read`. There are none in a column of numbers, even one with a stray word.

    >>> categories_of("channel", ["mumu", "ee", "mumu"]), categories_of("pt", ["1.5", "2", "oops"])
    (['ee', 'mumu'], [])
    """
    array = np.asarray(column)
    if array.ndim != 1 or pd.api.types.infer_dtype(array, skipna=True) not in ("string", "bytes"):
        return []
    labels = pd.Series(_labels(array if read is None or len(read) != len(array) else array[read]).dropna().unique())
    words = labels[~labels.isin(MISSING)]
    if 2 * pd.to_numeric(words, errors="coerce").notna().sum() >= len(words):
        return []
    if len(labels) > MOST_CATEGORIES:
        raise InputError(
            f"{name!r} holds {len(labels)} different texts, such as {words.iloc[0]!r}; "
            f"group them into at most {MOST_CATEGORIES} categories, or leave that column out"
        )
    return sorted(labels)


def indicators(name: str, column: Any, categories: Sequence[str], read: np.ndarray | None) -> dict[str, np.ndarray]:
    """NaN where the label is missing."""
    labels = _labels(np.asarray(column))
    missing, strange = labels.isna().to_numpy(), (labels.notna() & ~labels.isin(categories)).to_numpy()
    if (strange := strange if read is None or len(read) != len(labels) else strange & read).any():
        raise unknown(f"category of {name!r}, which the simulation lacks:", labels[strange.argmax()], categories)
    return {f"{name}={label}": np.where(missing, np.nan, labels == label) for label in categories}


def labels_in(names: Sequence[str], column: str) -> list[str]:
    """The categories of that column which these features stand for."""
    return [name.removeprefix(f"{column}=") for name in names if name.startswith(f"{column}=")]


def column_of(feature: str) -> str:
    return feature.partition("=")[0]


def _labels(array: np.ndarray) -> pd.Series:
    codes, distinct = pd.factorize(array.astype(object))
    texts = [each.decode(errors="backslashreplace") if isinstance(each, bytes) else str(each) for each in distinct]
    return pd.Series(np.array([*(text.strip() or None for text in texts), None], object)[codes], dtype=object)
