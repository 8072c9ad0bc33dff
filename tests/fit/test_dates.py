"""Dates and durations are days, whatever holds them and in whatever unit."""

import datetime
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier

from sklearn_rkbs import (
    BanachKernelRidge,
    BanachKernelRidgeCV,
    BanachRegressor,
    BanachSVC,
    BanachSVCCV,
)
from sklearn_rkbs._columns import read_training
from sklearn_rkbs.functionals import Values
from sklearn_rkbs.storage import stored_types

HOURS = 30 * np.arange(40)
DATES = np.datetime64("2020-01-01T00", "s") + HOURS.astype("m8[h]")
WAITS = (HOURS % 7 * 6 - 12).astype("m8[h]").astype("m8[s]")
SIZES = np.arange(40) % 3
DAYS = np.column_stack([18262 + HOURS / 24, SIZES, HOURS % 7 / 4 - 0.5])
FRAME = pd.DataFrame({"when": DATES, "size": SIZES, "wait": WAITS})
ZONED = FRAME.assign(when=FRAME.when.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"))
POLARS = pl.DataFrame(
    {"when": DATES.astype("M8[ms]"), "size": SIZES, "wait": WAITS.astype("m8[ns]")}
)
y = np.sin(HOURS / 200) + SIZES
RBF = {"kernel": "rbf", "gamma": 0.05}

TABLES = {
    "pandas": FRAME,
    "nanoseconds": FRAME.astype({"when": "M8[ns]", "wait": "m8[ns]"}),
    "unnamed": FRAME.set_axis([2, 0, 1], axis=1),
    "categories": FRAME.astype({"when": "category", "size": "Int64"}),
    "objects": FRAME.astype(object),
    "array": FRAME.to_numpy(),
    "zoned": ZONED,
    "zoned array": ZONED.to_numpy(),
    "zoned categories": ZONED.astype({"when": "category"}),
    "polars": POLARS,
    "zoned polars": POLARS.with_columns(
        pl.col("when").dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo")
    ),
    "python": POLARS.rows(),
    "zoned python": [(t.to_pydatetime(), s, w) for t, s, w in ZONED.to_numpy()],
    "numpy scalars": list(zip(DATES.astype("M8[ns]"), SIZES, WAITS, strict=True)),
}


@pytest.mark.parametrize("name", TABLES)
def test_every_table_gives_the_model_of_its_days(name):
    model = BanachKernelRidge(0.1, **RBF)
    expected = clone(model).fit(DAYS, y).predict(DAYS)
    assert_array_equal(
        read_training(BanachKernelRidge(), TABLES[name])[0].astype(float), DAYS
    )
    assert_allclose(model.fit(TABLES[name], y).predict(TABLES[name]), expected)


@pytest.mark.parametrize(
    ("cell", "days"),
    [
        (np.datetime64("1971", "Y"), 365),
        (np.datetime64("1969-12", "M"), -31),
        (np.datetime64("2970-01-01", "D"), 365_243),
        (np.datetime64(3, "6h"), 0.75),
        (np.timedelta64(2, "W"), 14),
        (np.timedelta64(1, "Y"), 365.2425),
        (np.timedelta64(12, "M"), 365.2425),
        (np.timedelta64(-864, "ns"), -1e-11),
        (np.timedelta64(864, "as"), 1e-20),
        (datetime.date(1970, 1, 3), 2),
        (datetime.timedelta(hours=36), 1.5),
        (pd.Timedelta(864, "ns"), 1e-11),
    ],
    ids=repr,
)
def test_units(cell, days):
    for X in ([[cell]], np.array([[cell]])):
        assert_allclose(read_training(BanachKernelRidge(), X)[0], [[days]], rtol=1e-15)


def test_a_far_date_beside_nanoseconds():
    X = [[pd.Timestamp(0, unit="ns")], [datetime.date(9999, 12, 31)]]
    assert_array_equal(read_training(BanachKernelRidge(), X)[0], [[0], [2_932_896]])


@pytest.mark.parametrize(
    "model",
    [
        BanachKernelRidge(),
        BanachRegressor(**RBF),
        BanachSVC(**RBF),
        BanachKernelRidgeCV(2, ps=[2], cv=2, scoring="r2", **RBF),
        BanachSVCCV(2, ps=[2], cv=2, **RBF),
    ],
    ids=lambda model: type(model).__name__,
)
def test_another_unit_or_library_at_prediction(model):
    targets = y > 1 if is_classifier(model) else y
    expected = clone(model).fit(DAYS, targets)
    model = skops.io.loads(skops.io.dumps(model.fit(FRAME, targets)), stored_types())
    for name in ("nanoseconds", "objects", "polars"):
        assert_allclose(model.predict(TABLES[name]), expected.predict(DAYS))
        assert_allclose(model.gradient(TABLES[name]), expected.gradient(DAYS))
    with pytest.raises(ValueError, match="'when' of X holds numbers, but it held dat"):
        model.predict(FRAME.assign(when=HOURS))


@pytest.mark.parametrize("X", [DATES[:, None], FRAME.to_numpy()], ids=["M8", "object"])
def test_dask(X):
    model = BanachKernelRidge(0.1, n_components=10, **RBF)
    local, lazy = clone(model).fit(X, y), da.from_array(X, chunks=((0, 15, 25), -1))
    assert_allclose(model.fit(lazy, y).predict(X), local.predict(X))
    assert_allclose(local.predict(lazy).compute(), local.predict(X))
    with pytest.raises(ValueError, match="Column 0 of X holds numbers"):
        model.predict(da.ones(X.shape)).compute()


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (ZONED, "'when' of X holds dates with a time zone, but it held dates without"),
        (FRAME.assign(when=WAITS), "'when' of X holds durations"),
        (FRAME.assign(size=DATES), "'size' of X holds dates .* it held numbers"),
        (FRAME.assign(wait=FRAME.wait.shift()), "'wait' has NaT"),
        (FRAME.assign(when=FRAME.when.shift()).astype(object), "'when' has NaT"),
        (POLARS.with_columns(pl.col("when").shift()), "'when' has NaT"),
        (FRAME.assign(when=[*ZONED.when[:1], *FRAME.when[1:]]), "'when' mixes"),
        (FRAME[["size", "when", "wait"]], "feature names should match"),
        (DATES, "2D array"),
    ],
)
def test_a_column_that_cannot_be_read_is_named(X, message):
    with pytest.raises(ValueError, match=message):
        BanachKernelRidge(0.1, **RBF).fit(FRAME, y).predict(X)


@pytest.mark.parametrize("times", [DATES, WAITS, ZONED.when, POLARS["wait"]])
def test_times_are_neither_targets_nor_weights(times):
    for X in (DAYS, da.from_array(DAYS)):
        with pytest.raises(ValueError, match="y holds dates or durations"):
            BanachRegressor(**RBF).fit(X, times)
    with pytest.raises(ValueError, match="sample_weight holds dates or durations"):
        BanachRegressor(**RBF).fit(DAYS, y, times)


def test_dates_as_class_labels():
    model = BanachSVC(C=100, **RBF).fit(FRAME, DATES[SIZES])
    assert_array_equal(model.predict(FRAME), DATES[SIZES])


def test_a_stored_model_without_kinds_takes_only_numbers():
    integers = DATES.astype(np.int64)[:, None]
    model = BanachKernelRidge(0.1, kernel="linear").fit(integers, y)
    expected = model.predict(integers)
    del model._encoding
    model = pickle.loads(pickle.dumps(model))
    assert_array_equal(model.predict(integers), expected)
    with pytest.raises(ValueError, match="did not record their unit"):
        model.predict(DATES[:, None])


@pytest.mark.parametrize("times", [DATES, WAITS, FRAME])
def test_function_spaces_refuse_times(times):
    with pytest.raises(ValueError, match="X holds dates or durations"):
        Values(times)
