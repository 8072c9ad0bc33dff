"""Tables are read as users hold them: text, categories, gaps, dates."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.inspection import PartialDependenceDisplay, permutation_importance
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import get_tags

from sklearn_rkbs import (
    BanachKernelRidge,
    BanachKernelRidgeCV,
    BanachMultiTaskRegressor,
    BanachRegressor,
    BanachSVC,
    BanachSVCCV,
)
from sklearn_rkbs.measures import LearnedMeasure, Matern
from sklearn_rkbs.storage import stored_types

EFFECTS = {"Oslo": -2.0, "Lima": 0.0, "Pune": 2.0, None: 4.0}


def table(size, seed):
    """Return a frame, noisy targets and the function behind them."""
    rng = np.random.default_rng(seed)
    city = rng.choice(list(EFFECTS), size, p=[0.3, 0.3, 0.3, 0.1])
    income = np.where(rng.random(size) < 0.2, np.nan, rng.normal(size=size))
    days = rng.integers(0, 1000, size)
    frame = pd.DataFrame(
        {
            "city": city,
            "income": income,
            "member": rng.random(size) < 0.5,
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
            "age": rng.normal(size=size),
        }
    )
    truth = np.array([EFFECTS[each] for each in city]) + np.nan_to_num(income, nan=-3)
    truth += frame.member.to_numpy() + days / 500 + frame.age.to_numpy()
    return frame, truth + 0.2 * rng.normal(size=size), truth


(X, y, _), (NEW, _, TRUTH) = table(300, 0), table(200, 1)
CONTAINERS = {
    "objects": lambda X: X.astype(object),
    "nullable": lambda X: X.convert_dtypes(),
    "category": lambda X: X.astype({"city": "category", "member": "boolean"}),
    "other codes": lambda X: X.astype(
        {"city": pd.CategoricalDtype(["Pune", "Rome", "Oslo", "Lima"], ordered=True)}
    ),
    "arrow types": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "polars enum": lambda X: pl.from_pandas(X).cast(
        {"city": pl.Enum(["Pune", "Oslo", "Lima"])}
    ),
    "arrow": pa.Table.from_pandas,
    "arrow dictionary": lambda X: pa.Table.from_pandas(X.astype({"city": "category"})),
}


@pytest.fixture(scope="module")
def model():
    return BanachKernelRidge().fit(X, y)


@pytest.mark.parametrize(
    "estimator",
    [
        BanachKernelRidge(),
        BanachRegressor(),
        BanachKernelRidge(n_components=100),
        BanachKernelRidgeCV(3, ps=[2], cv=2),
    ],
    ids=repr,
)
def test_categories_gaps_and_dates_are_all_learned(estimator):
    assert estimator.fit(X, y).score(NEW, TRUTH) > 0.98


@pytest.mark.parametrize("estimator", [BanachSVC(), BanachSVCCV(3, ps=[2], cv=2)])
def test_classes(estimator):
    assert estimator.fit(X, y > 1).score(NEW, TRUTH > 1) > 0.9


@pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)
def test_every_container_gives_the_same_model(model, convert):
    expected = model.predict(NEW)
    assert_allclose(model.predict(convert(NEW)), expected, rtol=1e-12)
    assert_allclose(BanachKernelRidge().fit(convert(X), y).predict(NEW), expected)


def test_lists_and_arrays_of_objects(model):
    fitted = BanachKernelRidge().fit(X.to_numpy(), y)
    assert_allclose(fitted.predict(NEW.to_numpy().tolist()), model.predict(NEW))


@pytest.mark.parametrize("marks", [["city"], [0], [True] + [False] * 4])
def test_coded_columns_are_marked(model, marks):
    codes = {"Lima": 10, "Oslo": 20, "Pune": 30}
    old, new = (Z.assign(city=Z.city.map(codes)) for Z in (X, NEW))
    coded = BanachKernelRidge(categorical_features=marks).fit(old, y)
    assert_allclose(coded.predict(new), model.predict(NEW))
    assert_allclose(coded.predict(new.astype({"city": "Int8"})), model.predict(NEW))


@pytest.mark.parametrize("marks", [["town"], [5], [True], "city", ["joined"]])
def test_bad_marks_are_refused(marks):
    with pytest.raises(ValueError, match="categorical_features"):
        BanachKernelRidge(categorical_features=marks).fit(X, y)


def test_case_and_surrounding_spaces_do_not_make_a_new_level(model):
    typed = NEW.assign(city=" " + NEW.city.str.upper() + "\t")
    assert_array_equal(model.predict(typed), model.predict(NEW))


def test_a_level_that_is_like_two_known_ones_is_unseen():
    cities = pd.DataFrame({"city": ["oslo", "Oslo", "Lima"] * 20})
    fitted = BanachKernelRidge().fit(cities, [0, 6, 3] * 20 + np.sin(np.arange(60)) / 9)
    first, second = fitted.predict(pd.DataFrame({"city": ["OSLO", "Rome"]}))
    assert first == second == pytest.approx(3, abs=1)


def test_an_unseen_level_and_a_first_gap_are_neutral(model):
    known = np.array([model.predict(NEW.assign(city=each)) for each in EFFECTS])
    unseen = model.predict(NEW.assign(city="Rome"))
    assert np.abs(unseen - known.mean(axis=0)).mean() < 0.7
    ageless = model.predict(NEW.assign(age=None))
    assert np.abs(ageless - (TRUTH - NEW.age)).mean() < 0.4


def test_one_row_at_a_time(model):
    rows = [pd.DataFrame([row]) for row in NEW.head(30).to_dict("records")]
    assert_allclose([model.predict(row)[0] for row in rows], model.predict(NEW)[:30])


def test_unique_keys_and_an_empty_column_do_no_harm():
    old, new = (
        Z.assign(key=[f"{prefix}{k}" for k in range(len(Z))], empty=np.nan)
        for Z, prefix in ((X, "a"), (NEW, "b"))
    )
    assert BanachKernelRidge().fit(old, y).score(new, TRUTH) > 0.98


def test_weights_are_repeats_despite_gaps():
    counts = np.arange(300) % 3
    weighted = BanachKernelRidge().fit(X, y, counts)
    repeated = BanachKernelRidge().fit(X.loc[X.index.repeat(counts)], y.repeat(counts))
    assert_allclose(weighted.predict(NEW), repeated.predict(NEW), rtol=1e-9)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([f"{k},5" for k in range(300)], r"numbers as text, such as '0,5'"),
        ([f"${k}.00" for k in range(300)], r"numbers as text, such as '\$0.00'"),
        ([*map(str, range(299)), "?"], r"numbers as text, such as '0' beside '\?'"),
        ([*np.arange(299) / 2, "?"], r"numbers as text, such as '0' beside '\?'"),
        ([*np.arange(99) / 2, *["n/a"] * 201], "numbers as text"),
        (X.joined.dt.strftime("%Y-%m-%d"), "dates as text, such as '20"),
        (X.joined.dt.strftime("%d/%m/%Y %H:%M"), "dates as text"),
        (X.joined.dt.strftime("%B %d, %Y"), "dates as text"),
    ],
)
def test_numbers_and_dates_as_text_are_refused_unless_declared(values, message):
    frame = X[:].assign(note=pd.Series(values, dtype=object))
    with pytest.raises(ValueError, match=f"'note' of X holds {message}.*categorical_f"):
        BanachKernelRidge().fit(frame, y)
    BanachKernelRidge(categorical_features=["note"]).fit(frame[-20:], y[-20:])


@pytest.mark.parametrize(
    "levels", [["1", "2", "3+"], ["10-19", "20-29"], ["May", "Jun"]]
)
def test_a_few_levels_with_digits_are_categories(levels):
    frame = pd.DataFrame({"group": np.resize(levels, 60)})
    y = np.resize(np.arange(len(levels)) % 2, 60)
    assert BanachSVC().fit(frame, y).score(frame, y) == 1


@pytest.mark.parametrize("n_levels", [3, 100])
@pytest.mark.parametrize("columns", [["city"], ["city", "region"]])
def test_a_target_that_a_level_settles(n_levels, columns):
    rng = np.random.default_rng(0)
    codes = np.append(np.arange(n_levels), rng.integers(n_levels, size=10 * n_levels))
    frame = pd.DataFrame({"city": codes, "region": codes // 7}).map("c{}".format)
    y = rng.normal(size=n_levels)[codes]
    assert BanachKernelRidge().fit(frame[columns], y).score(frame[columns], y) > 0.99


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"city": 3}, "'city' of X holds numbers, but it held text.* 3"),
        ({"income": "12,5"}, "'income' of X holds text, but it held numbers.*'12,5'"),
        ({"joined": "2024-03-01"}, "'joined' of X holds text, but it held dates"),
        ({"age": np.inf}, "infinity, in column 'age'"),
    ],
)
def test_a_changed_column_is_named(model, change, message):
    with pytest.raises(ValueError, match=message):
        model.predict(NEW.assign(**change))


@pytest.mark.parametrize(
    ("params", "arguments", "message"),
    [
        ({}, (X, X.city.fillna("Lima")), "y must hold numbers.*BanachSVC"),
        ({}, (X, X.income), "Drop those rows"),
        ({}, (X.iloc[0], y), r"X must be a 2D array.*iloc\[\[0\]\]"),
        ({}, (X.to_dict("list"), y), "X must be a 2D array.*dict"),
        ({}, (X[[]], y), "X has no columns.*reset_index"),
        ({}, (X, y, "age"), "sample_weight must be the weights"),
        ({"kernel": Matern}, (X, y), r"kernel is the class.*Matern\(\)"),
        ({"alpha": [1, 2]}, (X[:20], y[:20]), "alpha has 2 entries.*CV estimator"),
    ],
)
def test_a_first_mistake_says_what_to_do(params, arguments, message):
    with pytest.raises(ValueError, match=message):
        BanachKernelRidge(**params).fit(*arguments)


def test_infinity_and_gaps_in_y_are_refused():
    with pytest.raises(ValueError, match="infinity, in column 'age'"):
        BanachKernelRidge().fit(X.assign(age=X.age.where(X.member, -np.inf)), y)
    with pytest.raises(ValueError, match="y contains NaN"):
        BanachKernelRidge().fit(X, X.income)
    with pytest.raises(ValueError, match="y contains NaN"):
        BanachSVC().fit(X, X.city)
    with pytest.raises(ValueError, match="y contains NaN"):
        BanachSVC().fit(X, pl.from_pandas(X)["city"])


@pytest.mark.parametrize(
    "estimator",
    [BanachSVC(kernel="rbf"), BanachSVC(gamma=1), BanachMultiTaskRegressor()],
)
@pytest.mark.parametrize("column", ["city", "income"])
def test_other_kernels_point_to_the_learned_one(estimator, column):
    with pytest.raises(ValueError, match=f"'{column}'.*kernel=\"auto\""):
        estimator.fit(X[["age", column]], y > 0)
    assert not get_tags(estimator).input_tags.allow_nan


@pytest.mark.parametrize(
    "estimator", [BanachSVC(), BanachKernelRidgeCV(), LearnedMeasure()]
)
def test_tags(estimator):
    tags = get_tags(estimator).input_tags
    assert (tags.allow_nan, tags.categorical, tags.string) == (True, True, True)


def test_a_learned_measure_keeps_its_levels(model):
    others = X.city != "Lima"  # The first level, so that all the ranks would move.
    for measure in (model.measure_, LearnedMeasure().fit(X, y).bands_):
        search = GridSearchCV(BanachKernelRidge(kernel=measure), {"p": [2]}, cv=2)
        search.fit(X[others], y[others])
        kept = NEW.city != "Lima"
        assert search.score(NEW[kept], TRUTH[kept]) > 0.97
        assert search.predict(NEW[~kept]).std() > 1


def test_meta_estimators_and_inspection(model):
    pipeline = make_pipeline(BanachKernelRidge())
    search = GridSearchCV(pipeline, {"banachkernelridge__p": [1.5]}, cv=2).fit(X, y)
    assert_allclose(search.predict(NEW), model.predict(NEW))
    drops = permutation_importance(model, NEW, TRUTH, n_repeats=1, random_state=0)
    assert drops.importances_mean.argmax() == 0
    display = PartialDependenceDisplay.from_estimator(
        model, NEW.dropna(), ["city", "age"], categorical_features=["city"]
    )
    assert_allclose(np.diff(display.pd_results[0].average[0]), [-2, 4], atol=0.2)


def test_pickle_and_skops(model):
    for opened in (
        pickle.loads(pickle.dumps(model)),
        skops.io.loads(skops.io.dumps(model), stored_types()),
    ):
        assert_array_equal(opened.predict(NEW), model.predict(NEW))
