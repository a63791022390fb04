"""Checks that fail on NaN. NumPy's take two NaNs as equal, and pandas' statistics leave them out."""

import numpy as np


def assert_close(actual, desired, rtol=1e-7, atol=0):
    assert np.isfinite(np.asarray(actual, float)).all(), actual
    np.testing.assert_allclose(actual, desired, rtol, atol)


def assert_identical(actual, desired):
    assert_close(actual, desired, rtol=0)


def answered(table, share=1.0):
    """The table of `reconstruct`, in which at least this `share` of the events must have a whole, finite answer."""
    good = table.status == "ok"
    assert good.mean() >= share, table.status.value_counts()
    answers = table[good].select_dtypes("floating")
    assert np.isfinite(answers.drop(columns=answers.filter(regex="^z($|_)").columns)).all(axis=None)  # z needs an S1
    return table
