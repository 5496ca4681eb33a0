"""GPBoost's Gaussian processes, in Vecchia's approximation with 20 neighbors."""

import importlib.util
from typing import TYPE_CHECKING

import numpy as np

from benchmarks.timing import exit_unless

if TYPE_CHECKING:
    from gpboost import GPModel


def require_installed() -> None:
    is_installed = importlib.util.find_spec("gpboost") is not None
    exit_unless(is_installed, 'GPBoost is not installed: run pip install ".[benchmarks]".')


def predict_matern(x: np.ndarray, y: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the mean at `points`, for the likelier Matérn kernel of smoothness 0.5 and 1.5.

    The trend is constant, and the fit uses one thread.
    """
    options = {"cov_function": "matern", "num_parallel_threads": 1}
    models = [
        _fit_model(x, y, np.ones((len(x), 1)), cov_fct_shape=smoothness, **options)
        for smoothness in (0.5, 1.5)
    ]
    best = min(models, key=lambda model: model.get_current_neg_log_likelihood())
    return best.predict(gp_coords_pred=points, X_pred=np.ones((len(points), 1)))["mu"]


def predict_exponential(
    x: np.ndarray, y: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and s.d. of new observations at `points`, from 100 neighbors.

    The kernel is exponential and the trend is linear.
    """
    model = _fit_model(x, y, _add_intercept(x), cov_function="exponential")
    model.set_prediction_data(num_neighbors_pred=100)
    prediction = model.predict(
        gp_coords_pred=points,
        X_pred=_add_intercept(points),
        predict_var=True,
        predict_response=True,
    )
    return prediction["mu"], np.sqrt(prediction["var"])


def _add_intercept(x: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(x)), x])


def _fit_model(x: np.ndarray, y: np.ndarray, design: np.ndarray, **options: object) -> "GPModel":
    from gpboost import GPModel  # an optional dependency

    model = GPModel(gp_coords=x, gp_approx="vecchia", num_neighbors=20, **options)
    model.fit(y=y, X=design)
    return model
