"""What a fit reports about itself."""

import dataclasses
from collections import OrderedDict
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlevel.bases import BSpline, LinearSpline, TensorBasis, Trigonometric, Wavelet
from jaxlevel.inference.chains import Convergence
from jaxlevel.results.formatting import format_table

_FAMILIES = {
    BSpline: "splines",
    LinearSpline: "nodes",
    Trigonometric: "sinusoids",
    Wavelet: "wavelets",
}


class RowSample(NamedTuple):
    """Rows kept for plots, in the caller's units: all of them, or an evenly spaced subset."""

    x: np.ndarray
    y: np.ndarray | None = None  # on the scale of the map: a rate, or a proportion of successes
    residuals: np.ndarray | None = None  # from the other rows' prediction, as normal scores
    noise_sd: np.ndarray | None = None  # on the link scale


class Effect(NamedTuple):
    """The effect of one unit of a covariate, on the link scale.

    Attributes:
        estimate: The posterior mean.
        sd: The posterior standard deviation.
        reference: The value at which the map holds the covariate.
    """

    estimate: float
    sd: float
    reference: float


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True)
class Diagnostics:
    """What a fit reports about itself. A field is None where it does not apply to the model.

    Attributes:
        model: A description of the model.
        basis_family: "splines", "nodes", "sinusoids" or "wavelets".
        basis_shape: The number of basis functions along each axis.
        rows: The number of observations used.
        edf: The effective degrees of freedom.
        bias_share: The fraction of the posterior variance that is due to the prior, not the noise.
        noise_sd: The noise's standard deviation, as a root mean square over the rows.
        noise_sd_range: Its smallest and largest value.
        outliers: The number of rows whose weight was reduced.
        converged: Whether the optimizer and any sampler converged.
        basis_limited: Whether the data would support a finer basis.
        lacking_data: The fraction of the domain that lacks data.
        parameters: The model's fitted or given parameters, by name.
        effects: The effect of each covariate, by name.
        sampler: The convergence statistics of a sampled posterior.
        fine_scale: Whether the data vary below a spline's resolution, and so were kriged. `edf` and
            `bias_share` then describe the spline trend.
        unresolved_sd: The largest s.d. that was added for detail too fine for the basis.
        loo_coverage: The fraction of rows inside the 95% interval predicted from the other rows.
        loo_rmse: The root mean square error of those predictions, on the link scale.
    """

    model: str
    basis_family: str
    basis_shape: tuple[int, ...]
    rows: int | None = None
    edf: float | None = None
    bias_share: float | None = None
    noise_sd: float | None = None
    noise_sd_range: tuple[float, float] | None = None
    outliers: int = 0
    converged: bool = True
    basis_limited: bool = False
    lacking_data: float = 0.0
    parameters: dict[str, float] = dataclasses.field(default_factory=dict)
    effects: dict[str, Effect] = dataclasses.field(default_factory=dict)
    sampler: Convergence | None = None
    fine_scale: bool = False
    unresolved_sd: float | None = None
    loo_coverage: float | None = None
    loo_rmse: float | None = None

    @classmethod
    def of(cls, model: str, basis: TensorBasis, **fields: Any) -> "Diagnostics":
        if (sampler := fields.get("sampler")) is not None:
            fields["converged"] = fields.get("converged", True) and sampler.converged
        return cls(model, _FAMILIES[type(basis.axes[0])], basis.shape, **fields)

    @property
    def noise_varies(self) -> bool:
        return self.noise_sd_range is not None and self.noise_sd_range[0] < self.noise_sd_range[1]

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {
            "effects": {name: effect._asdict() for name, effect in self.effects.items()},
            "sampler": self.sampler and self.sampler._asdict(),
        }

    def format_rows(self) -> dict[str, str]:
        basis = f"{' x '.join(map(str, self.basis_shape))} {self.basis_family}"
        if self.unresolved_sd:
            basis += f"; widened by an s.d. of up to {self.unresolved_sd:.3g} for finer detail"
        elif self.basis_limited and self.unresolved_sd is None:
            basis += "; too coarse for the finest detail, near which labels may be overconfident"
        state = "converged" if self.converged else "NOT CONVERGED"
        smooth_fit = self.edf and f"{self.edf:.1f} effective degrees of freedom, {state}"
        values = [f"{name} {value:.3g}" for name, value in self.parameters.items()]
        effects = [
            f"{name} {effect.estimate:+.3g} (s.d. {effect.sd:.2g}), held at {effect.reference:.4g}"
            for name, effect in self.effects.items()
        ]
        rows = {
            "model": "; ".join(filter(None, [self.model, ", ".join(values)])),
            "rows": self.rows and f"{self.rows:,}",
            "basis": basis,
            "fit": "a rough field, by local kriging" if self.fine_scale else smooth_fit,
            "noise": self.noise_sd is not None and self._format_noise(),
            "left out": self.loo_coverage is not None
            and f"RMSE {self.loo_rmse:.3g}; 95% intervals hold {self.loo_coverage:.1%} of the rows",
            "covariates": "; ".join(effects),
            "sampler": self.sampler,
        }
        return {label: str(text) for label, text in rows.items() if text}

    def __str__(self) -> str:
        return format_table(self.format_rows())

    def _format_noise(self) -> str:
        noise = f"s.d. {self.noise_sd:.3g}"
        if self.fine_scale and self.noise_sd_range and not self.noise_sd_range[0]:
            noise = "counted as part of the field, unless noise= or repeated sites identify it"
        elif self.noise_sd_range and self.noise_varies:
            noise += ", varying from {:.3g} to {:.3g}".format(*self.noise_sd_range)
        if self.outliers:
            noise += f"; heavy tails, {self.outliers:,} rows given less weight"
        return noise

    def tree_flatten(self) -> tuple[list, tuple]:
        # JAX sorts the keys of a plain dict, which would reorder the printed summary.
        ordered = {"parameters": OrderedDict(self.parameters), "effects": OrderedDict(self.effects)}
        model, basis_family, basis_shape, *children = (vars(self) | ordered).values()
        return children, (model, basis_family, basis_shape)

    @classmethod
    def tree_unflatten(cls, static: tuple, children: tuple) -> "Diagnostics":
        values = (dict(child) if isinstance(child, OrderedDict) else child for child in children)
        return cls(*static, *values)
