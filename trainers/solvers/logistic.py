"""Logistic regression on soft labels, multinomial or one class against the rest."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from trainers.solvers.links import Link

_CONSTANT = 30.0  # The intercept's feature, large so that its penalty is slight.
_HESSIAN_ROWS = 20_000
_LARGE = 1e7  # From this many products a step, stop sooner: held-out scores no longer change.


def regression(
    link: Link,
    x: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    penalty: float | np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients and the intercepts. The penalty is against the summed loss."""
    penalties = np.r_[np.broadcast_to(penalty, x.shape[1]), 1.0] / len(x)
    x, shares = np.hstack([x, np.full((len(x), 1), _CONSTANT, x.dtype)]), targets.mean(axis=0)
    curvature = float(np.mean(shares * (1 - shares))) / 4 + 1e-6
    tolerance = 1e-4 if x.size * len(shares) > _LARGE else 1e-6
    found = fit(link, x, targets, weights, penalties, curvature=curvature, tolerance=tolerance)
    return found[:-1], _CONSTANT * found[-1]


def fit(
    link: Link,
    x: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    penalty: float | np.ndarray,
    *,
    centre: np.ndarray | None = None,
    curvature: float = 0.25,
    tolerance: float = 1e-7,
) -> np.ndarray:
    """Minimise the mean cross-entropy, plus an L2 penalty on the distance from `centre`.

    Return (features, classes). `curvature` is a guess at the mean of p(1 - p).
    """
    from scipy.linalg.lapack import dtrtri

    centre = np.zeros((x.shape[1], targets.shape[1])) if centre is None else centre
    penalties = np.broadcast_to(penalty, len(centre))[:, None]
    shares, targets = (weights / weights.sum()).astype(x.dtype), targets.astype(x.dtype)
    # Precondition with an approximate Hessian, which takes ten times fewer iterations.
    some = slice(None, None, 1 + len(x) // _HESSIAN_ROWS)
    rows = x[some] * np.sqrt(shares[some, None])
    hessian = (rows.T @ rows).astype(float) * curvature * len(x) / len(rows)
    rounding = 1000 * np.finfo(x.dtype).eps * hessian.diagonal()
    hessian[np.diag_indices_from(hessian)] += penalties[:, 0] + rounding + 1e-12
    inverse, _ = dtrtri(np.linalg.cholesky(hessian), lower=True)
    preconditioner = inverse.T

    def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
        offset = preconditioner @ flat.reshape(centre.shape)
        outputs = link.probabilities(x @ (centre + offset).astype(x.dtype))
        shrink = penalties * offset
        loss = link.losses(outputs, targets).astype(float) @ shares + (shrink * offset).sum() / 2
        gradient = x.T @ (shares[:, None] * (outputs - targets)) + shrink
        return loss, (preconditioner.T @ gradient).ravel()

    found = minimise(cost, np.zeros(centre.size), tol=tolerance)
    return centre + preconditioner @ found.x.reshape(centre.shape)


def minimise(cost: Callable[[np.ndarray], Any], start: np.ndarray, **options: Any) -> Any:
    """L-BFGS. SciPy's own BLAS gets one thread, since its threads and NumPy's fight."""
    from scipy.optimize import minimize

    with _scipy_blas().limit(limits=1):
        return minimize(cost, start, jac=True, method="L-BFGS-B", **options)


@cache
def _scipy_blas() -> Any:
    """Finding it takes longer than a small fit. Where the two share one, there is none."""
    from threadpoolctl import ThreadpoolController

    pools = ThreadpoolController()
    own = [x["filepath"] for x in pools.info() if "scipy" in str(Path(x["filepath"]).parent)]
    return pools.select(filepath=own)
