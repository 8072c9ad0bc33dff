"""Against SVC, SVR, KernelRidge and scikit-learn-intelex; mostly with the RBF kernel.

Each fit certifies a gap of 1e-4, so no peer's objective can be better by more.
"""

import copy
from functools import partial
from itertools import product

import numpy as np
from sklearn import svm
from sklearn.datasets import make_classification
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale

from benchmarks import tables
from benchmarks.speed.timing import Comparison, standardised, timed
from sklearn_rkbs import BanachKernelRidge, BanachRegressor, BanachSVC

#: Tables, most rows, and values of C. The solver was tuned on the first list only.
TUNED = [
    ("magic", None, (1, 30)),
    ("letter", None, (1, 30)),
    ("spambase", None, (1, 30)),
    ("phoneme", None, (1, 30)),
    ("ccpp", None, (1, 30)),
    ("compactiv", None, (1, 30)),
    ("ring", None, (1, 30)),
    ("optdigits", None, (1, 30)),
    ("splice", None, (1, 30)),
    ("winequality_white", None, (1, 30)),
    ("puma32h", None, (1, 30)),
    ("diamonds", 50_000, (1,)),
]
SET_ASIDE = [
    ("computers", None, (1, 30)),
    ("wages", None, (1,)),
    ("mlc_churn", None, (1, 30)),
    ("credit_data", None, (1, 30)),
    ("satimage", None, (1, 30)),
]


def machines(name, C, module=svm):
    """Return our estimator and the peer's for a table."""
    if tables.is_regression(name):
        return BanachRegressor(C=C, kernel="rbf", epsilon=0.1), module.SVR(C=C)
    return BanachSVC(C=C, kernel="rbf"), module.SVC(C=C)


def support_vector_machines():
    _against_libsvm(TUNED)


def set_aside():
    _against_libsvm(SET_ASIDE)


def many_classes():
    comparison = Comparison("SVC fit, many classes")
    for name, rows in product(
        ("optdigits", "penbased", "satimage", "letter"), (2000, 8000)
    ):
        X, y = standardised(name, rows)
        machines(name, 1)[0].fit(X[:1000], y[:1000])
        for C in (1, 30):
            times = [timed(partial(m.fit, X, y))[0] for m in machines(name, C)]
            comparison.add(f"{name} {X.shape} C={C}", *times, len(y) >= 4000)
    comparison.close()


def many_inputs():
    comparison = Comparison("SVC fit, hundreds of columns")
    X, y = standardised("optdigits", 4000)
    digits = scale(np.maximum(X @ np.random.default_rng(0).normal(size=(64, 500)), 0))
    for name, X, labels in [
        ("splice", *standardised("splice")),
        ("random features of optdigits", digits, y),
        ("the same, two classes", digits, y < 5),
        ("the same, one digit against the rest", digits, y == 0),
        (
            "simulated",
            *make_classification(4000, 300, n_informative=30, random_state=0),
        ),
    ]:
        BanachSVC(C=1, kernel="rbf").fit(X, labels)
        for C in (1, 30):
            models = machines("splice", C)
            times = [timed(partial(m.fit, X, labels))[0] for m in models]
            comparison.add(f"{name} {X.shape} C={C}", *times)
    comparison.close()


def other_kernels():
    for kernel in ("linear", "poly", "precomputed"):
        comparison = Comparison(f"SVC fit, {kernel} kernel")
        for name in ("spambase", "phoneme", "optdigits", "penbased"):
            X, y = standardised(name, 6000)
            X = rbf_kernel(X) if kernel == "precomputed" else X
            models = BanachSVC(C=1, kernel=kernel).fit(X, y), svm.SVC(kernel=kernel)
            times = [timed(partial(m.fit, X, y))[0] for m in models]
            comparison.add(f"{name} {X.shape}", *times)
        comparison.close()


def _against_libsvm(cases):
    from sklearnex import svm as intel

    fit = Comparison("SVC and SVR fit")
    accelerated = Comparison("scikit-learn-intelex fit")
    predict = Comparison("SVC and SVR predict")
    for name, C in product(("phoneme", "ccpp", "spambase"), (1, 30)):
        for model, rows in product(machines(name, C, intel), (2000, 5000)):
            model.fit(*standardised(name, rows))  # Each case has its compiled loops.
    for name, rows, strengths in cases:
        X, y = standardised(name, rows)
        for C in strengths:
            ours, peer = machines(name, C)
            case = f"{name} {X.shape} C={C}"
            seconds = timed(partial(ours.fit, X, y))[0]
            counted = len(y) >= 4000
            fit.add(case, seconds, timed(partial(peer.fit, X, y))[0], counted)
            other = machines(name, C, intel)[1]
            accelerated.add(case, seconds, timed(partial(other.fit, X, y))[0], counted)
        method = "predict" if tables.is_regression(name) else "decision_function"
        times = [timed(partial(getattr(m, method), X[:5000]))[0] for m in (ours, peer)]
        predict.add(f"{name} {method}", *times)
    for comparison in (fit, accelerated, predict):
        comparison.close()


def kernel_ridge():
    names = {
        "ccpp": None,
        "compactiv": 6000,
        "puma32h": None,
        "winequality_white": None,
        "diamonds": 12_000,
    }
    _against_kernel_ridge("KernelRidge fit", names, (1.0, 0.01))


def weak_ridge():
    names = dict.fromkeys(["ccpp", "compactiv", "puma32h", "diamonds"], 6000)
    _against_kernel_ridge("KernelRidge fit, a weak penalty", names, (1e-4, 1e-6))


def _against_kernel_ridge(title, most_rows, alphas):
    comparison = Comparison(title)
    for (name, rows), alpha in product(most_rows.items(), alphas):
        X, y = standardised(name, rows)
        ours = BanachKernelRidge(alpha, kernel="rbf", fit_intercept=False)
        peer = KernelRidge(alpha, kernel="rbf")
        times = [timed(partial(model.fit, X, y))[0] for model in (ours, peer)]
        comparison.add(f"{name} {X.shape} alpha={alpha}", *times)
    comparison.close()


def warm_starts():
    comparison = Comparison("a cold fit, after 5% more rows")
    for name, rows, model in [
        ("compactiv", 3000, BanachKernelRidge()),
        ("phoneme", 3000, BanachSVC()),
        ("phoneme", 3000, BanachSVC(C=10, kernel="rbf", p=1.5)),
        ("magic", 8000, BanachSVC(C=10, kernel="rbf")),
        ("compactiv", 5000, BanachKernelRidge(0.1, kernel="rbf")),
    ]:
        (X, y), first = standardised(name, rows), int(rows / 1.05)
        warm = copy.deepcopy(model.fit(X[:first], y[:first])).set_params(
            warm_start=True
        )
        times = [timed(partial(m.fit, X, y), most=1)[0] for m in (warm, model)]
        comparison.add(f"{name} {X.shape} {model}", *times)
    comparison.close()


def nodes_on_many_rows():
    comparison = Comparison("p = 1.5 against SVC")
    for name in ("magic", "letter"):
        X, y = standardised(name)
        y = y % 2
        ours, peer = machines(name, 1)
        ours.set_params(p=1.5)
        times = [
            timed(partial(model.fit, X[:-3000], y[:-3000]))[0] for model in (ours, peer)
        ]
        errors = [1 - model.score(X[-3000:], y[-3000:]) for model in (ours, peer)]
        comparison.add(f"{name}, two classes, errors {np.round(errors, 4)}", *times)
    comparison.close()


def magic():
    """All 19,020 rows of the MAGIC gamma telescope table."""
    X, y = standardised("magic")
    BanachSVC(C=1, kernel="rbf").fit(X[:3000], y[:3000])
    for model in (
        svm.SVC(C=1),
        BanachSVC(C=1, kernel="rbf", p=2),
        BanachSVC(C=1, kernel="rbf", p=1.5),
    ):
        seconds = timed(partial(model.fit, X, y))[0]
        print(f"{model}: {seconds:.2f} s, training accuracy {model.score(X, y):.4f}")


def growth(path="fit_time.png"):
    """Plot the time of a fit against the rows."""
    import matplotlib.pyplot as plt
    from sklearnex import svm as intel

    sizes = [200, 500, 1000, 2000, 4000, 8000, 16000]
    figure, axes = plt.subplots(1, 2, figsize=(8, 3.2), sharey=True, layout="tight")
    for axis, name in zip(axes, ("magic", "diamonds"), strict=True):
        ours, peer = machines(name, 1)
        for label, model in [
            (type(peer).__name__, peer),
            ("scikit-learn-intelex", machines(name, 1, intel)[1]),
            (type(ours).__name__, ours),
        ]:
            times = [
                timed(partial(model.fit, *standardised(name, n)), 0.2)[0] for n in sizes
            ]
            axis.loglog(sizes, times, "o-", label=label)
        axis.set(title=name, xlabel="rows")
        axis.legend()
    axes[0].set_ylabel("seconds to fit")
    figure.savefig(path, dpi=90)
