"""scikit-learn's projections, to be frozen in place of a learned one."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.errors import UserError
from train.baselines.validation import Split, best, some_rows, validation_splits
from train.fitting.recipe import PROJECTIONS
from train.model.sizes import Choices

KINDS = PROJECTIONS[1:]
MAX_NCA_SAMPLES = 10_000
_NCA_BYTES_A_PAIR = 41  # five float64 matrices and a mask
_MOST_FLOATS = 1 << 26  # scikit-learn copies its input as floats, so larger data is sampled
_TUNING_SAMPLES = {"lda": 8000, "nca": 2000}
_COMPONENTS = 512

Matrix = NDArray[np.floating[Any]]


def most_values(kind: str, samples: int, m: int, classes: int) -> int:
    """The largest d that this kind of projection can give."""
    return min(m, {"random": m, "lda": classes - 1}.get(kind, samples - 1))


def require_possible(kind: str, samples: int, m: int, classes: int, d: int) -> None:
    if kind not in KINDS:
        raise UserError(f"There is no projection {kind!r}; give learned, {', '.join(KINDS)}.")
    if kind == "nca" and samples > MAX_NCA_SAMPLES:
        raise UserError(
            f"NCA compares every pair of samples, which for these {samples:,} takes about "
            f"{_NCA_BYTES_A_PAIR * samples**2 / 1e9:,.0f} GB of memory; give at most "
            f"{MAX_NCA_SAMPLES:,} training samples, or use another --projection."
        )
    if kind in ("lda", "nca") and samples <= classes:
        raise UserError(f"{kind.upper()} needs more than one sample of a class; add samples.")
    if d > (most := most_values(kind, samples, m, classes)):
        if most == m:
            cause = f"--projection {kind} gives no more values than the {m} of a sample"
        else:
            count, what = (classes, "classes") if kind == "lda" else (samples, "samples")
            cause = f"{kind.upper()} gives at most one value fewer than the {count} {what}"
        raise UserError(
            f"{cause}; lower d from {d} to {most} or less, or use --projection learned."
        )


def within_reach(choices: Choices, kind: str, samples: int, m: int, classes: int) -> Choices:
    """The sizes that this projection can fill. A byte budget may be left partly unused."""
    if choices[0].is_raw:
        return choices
    require_possible(kind, samples, m, classes, choices[-1].d if len(choices) == 1 else 1)
    most = most_values(kind, samples, m, classes)
    return tuple({min(s.d, most): replace(s, d=min(s.d, most)) for s in choices}.values())


def _fitted_rows(
    kind: str, x: Matrix, y: NDArray[Any], d: int, seed: int, **options: Any
) -> Matrix:
    """With no options, scikit-learn's defaults."""
    from sklearn.decomposition import PCA
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.neighbors import NeighborhoodComponentsAnalysis

    if kind == "lda":
        return np.asarray(LinearDiscriminantAnalysis(**options).fit(x, y).scalings_[:, :d].T)
    model = PCA if kind == "pca" else NeighborhoodComponentsAnalysis
    return np.asarray(model(d, random_state=seed).fit(x, y).components_)


def _tuned_rows(kind: str, x: Matrix, y: NDArray[Any], d: int, seed: int) -> Matrix:
    """The defaults overfit unless samples far outnumber features, so try regularised forms too.

    Those work among the leading principal components: LDA with shrinkage, NCA with fewer of them.
    """
    from sklearn.neighbors import KNeighborsClassifier

    some = some_rows(y, _TUNING_SAMPLES["lda"], seed)
    count = min(max(_COMPONENTS, d), x.shape[1], len(some) - 1)
    axes = _fitted_rows("pca", x[some], y[some], count, seed)
    scores = (x @ axes.T).astype(float)
    forms: list[tuple[int | None, dict[str, Any]]] = [(None, {})]
    if kind == "lda":
        forms += [(count, {"solver": "eigen", "shrinkage": share}) for share in (0.01, 0.1, 0.5)]
    else:
        forms += [(fewer, {}) for fewer in (256, 64, 16) if d <= fewer < count][:2]

    def rows(form: tuple[int | None, dict[str, Any]], trained: Any) -> Matrix:
        kept, options = form
        if kept is None:
            return _fitted_rows(kind, x[trained], y[trained], d, seed)
        found = _fitted_rows(kind, scores[trained, :kept], y[trained], d, seed, **options)
        return np.asarray(found @ axes[:kept])

    def loss(form: tuple[int | None, dict[str, Any]], split: Split) -> float:
        try:
            found = rows(form, split.trained)
        except (ValueError, IndexError):  # a fold can be too small or too flat for this form
            return np.inf
        if len(found) < d or not np.isfinite(found).all():
            return np.inf
        vote = KNeighborsClassifier(min(5, len(split.trained)), weights="distance")
        vote.fit(x[split.trained] @ found.T, y[split.trained])
        wrong = float(np.sum(vote.predict(x[split.held] @ found.T) != y[split.held]))
        return wrong if form[0] is None else wrong + wrong**0.5  # it must win by a standard error

    return rows(best(forms, loss, validation_splits(y, seed, _TUNING_SAMPLES[kind])), slice(None))


def fixed_rows(
    kind: str, x: NDArray[np.uint8], y: NDArray[Any], d: int, seed: int, *, tune: bool = True
) -> Matrix:
    """[d, m] for prepared samples [n, m] and their class numbers. Indices are not normalised."""
    from sklearn.random_projection import GaussianRandomProjection

    require_possible(kind, len(x), x.shape[1], len(np.unique(y)), d)
    if kind == "random":
        return np.asarray(GaussianRandomProjection(d, random_state=seed).fit(x[:1]).components_)
    some = some_rows(y, max(_MOST_FLOATS // x.shape[1], 2 * d), seed)
    values, y = np.divide(x[some], 255, dtype=np.float32), y[some]
    fit = _tuned_rows if tune and kind != "pca" else _fitted_rows
    with warnings.catch_warnings(action="ignore"):  # of constant features and one-sample classes
        try:
            rows = fit(kind, values, y, d, seed)
        except (ValueError, IndexError):  # scikit-learn's ways of saying that nothing varies
            rows = values[:0]
    if len(rows) < d or not np.isfinite(rows).all():
        raise UserError(
            f"{kind.upper()} finds fewer than {d} directions in which these samples vary; "
            "lower d, or use --projection learned."
        )
    return rows


def rows_for_fold(kind: str, seed: int, x: NDArray[np.uint8], y: NDArray[Any], d: int) -> Matrix:
    """A fold of very few samples may give fewer than d rows, which are then repeated."""
    most = most_values(kind, len(x), x.shape[1], len(np.unique(y)))
    return np.resize(fixed_rows(kind, x, y, min(d, most), seed), (d, x.shape[1]))
