"""One case of a field study: a gridded field as the truth, and a sample of its cells."""

import dataclasses
import functools
import hashlib
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxlevel import validation
from jaxlevel.api.posterior import Posterior
from jaxlevel.errors import InputError
from jaxlevel.studies.fits import Model

CONDITIONS = ("exact", "noisy", "known")


class Field(NamedTuple):
    """The cells of a grid that are not NaN. Coordinates are array indices."""

    points: np.ndarray
    values: np.ndarray
    domain: list[tuple[float, float]]

    def compute_rmse(self, estimates: np.ndarray) -> float:
        """Return the RMSE of `estimates` at `points`, in units of the field's s.d."""
        return float(np.sqrt(np.mean((estimates - self.values) ** 2)) / self.values.std())


@dataclasses.dataclass(frozen=True)
class FieldCase:
    """The keys of a `[[case]]` table with `kind = "fields"`, with their defaults."""

    field: str  # labels the field, and together with `seed` and `n` determines the samples
    file: Path
    array: str | None = None  # the name of the array in an .npz file
    crop: str = ""  # a NumPy index, such as "3, 10:90:2"
    level: float | None = None
    percentile: float | None = None
    offset: float = 0.0  # added to the level or percentile
    n: int = 1000
    condition: str = "exact"
    noise_share: float = 0.1  # the s.d. of the noise over that of the field
    group: str = ""  # cases of one group are pooled in the report
    runs: int = 20
    seed: int = 0  # of the first run; run r has the seed `seed + r`
    credibility: float = 0.95
    tolerance: float = 0.01
    model: Model = dataclasses.field(default_factory=Model)

    def __post_init__(self) -> None:
        for key, minimum in (("n", 1), ("runs", 1), ("seed", 0)):
            validation.read_integer(getattr(self, key), key, minimum, 10**8)
        validation.require_choice(self.condition, "condition", CONDITIONS)
        validation.read_number(self.noise_share, "noise_share", positive=True)
        validation.read_number(self.offset, "offset")
        if not 0 < validation.read_number(self.tolerance, "tolerance") < 1:
            raise InputError(f"tolerance must lie strictly between 0 and 1, not {self.tolerance}.")
        if (self.level is None) == (self.percentile is None):
            raise InputError(f"The case {self.field!r} needs one of 'level' and 'percentile'.")
        if self.percentile is None:
            validation.read_number(self.level, "level")
        elif not 0 <= validation.read_number(self.percentile, "percentile") <= 100:
            raise InputError(f"percentile must be from 0 to 100, not {self.percentile}.")

    @property
    def name(self) -> str:
        return self.format_name(self.field)

    def format_name(self, prefix: str) -> str:
        return f"{prefix}, {self.condition}, n = {self.n}"

    @functools.cached_property
    def truth(self) -> Field:
        grid = _crop_array(_load_array(self.file, self.array), self.crop)
        if not 1 <= grid.ndim <= 4 or min(grid.shape) < 2:
            raise InputError(
                f"The field {self.field!r} has the shape {grid.shape}; it needs one to four axes "
                "of two or more cells. Select them with `crop`."
            )
        is_known = ~np.isnan(grid)
        values = grid[is_known]
        if self.n > len(values):
            raise InputError(f"n is {self.n}, but {self.field!r} has only {len(values)} cells.")
        if np.isinf(values).any():
            raise InputError(f"The field {self.field!r} has infinite cells; replace them by NaN.")
        domain = [(0.0, size - 1.0) for size in grid.shape]
        return Field(np.argwhere(is_known).astype(float), values, domain)

    def compute_level(self) -> float:
        values = self.truth.values
        base = self.level if self.percentile is None else np.percentile(values, self.percentile)
        level = validation.read_number(base, "level") + self.offset
        if not values.min() < level <= values.max():
            raise InputError(
                f"The field {self.field!r} ranges from {values.min():g} to {values.max():g}, so it "
                f"does not cross the level {level:g}."
            )
        return level

    def compute_fingerprint(self) -> str:
        """Identify all that affects a run. The file is identified by its contents."""
        settings = dataclasses.asdict(self) | {"level": self.compute_level()}
        for key in ("file", "group", "runs"):
            del settings[key]
        digest = hashlib.sha256(self.truth.points.tobytes() + self.truth.values.tobytes())
        return f"{settings} {self.truth.domain} {digest.hexdigest()}"

    def simulate(self, run: int) -> tuple[np.ndarray, np.ndarray]:
        """Sample x and y. All conditions share the cells, and the two noisy ones the noise."""
        rng = np.random.default_rng([self.seed + run, self.n, zlib.crc32(self.field.encode())])
        indices = rng.choice(len(self.truth.values), self.n, replace=False)
        noise = self._noise_sd * rng.standard_normal(self.n)
        return self.truth.points[indices], self.truth.values[indices] + noise

    def fit(self, run: int) -> Posterior:
        model = self.model
        if self.condition == "known":
            model = dataclasses.replace(model, noise=self._noise_sd)
        return model.fit("gaussian", *self.simulate(run), self.truth.domain, seed=self.seed + run)

    @property
    def _noise_sd(self) -> float:
        if self.condition == "exact":
            return 0.0
        return self.noise_share * float(self.truth.values.std())


def _load_array(path: Path, name: str | None) -> np.ndarray:
    """Load a .npy file, or the array `name` of an .npz file."""
    with path.open("rb") as file:
        try:
            contents = np.load(file, allow_pickle=False)
            if not isinstance(contents, np.ndarray):
                validation.require_choice(name, f"For {path}, array", contents.files)
                contents = contents[name]
        except InputError:
            raise
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
            raise InputError(f"{path} is not a valid .npy or .npz file of numbers.") from None
    return validation.as_floats(contents, str(path))


def _crop_array(array: np.ndarray, crop: str) -> np.ndarray:
    def parse_index(text: str) -> int | slice:
        if ":" not in text:
            return int(text)
        return slice(*(int(bound) if bound.strip() else None for bound in text.split(":")))

    try:
        return array if crop == "" else array[tuple(map(parse_index, str(crop).split(",")))]
    except (ValueError, TypeError, IndexError):
        raise InputError(
            f'crop must be an index such as "3, 10:90:2" into the shape {array.shape}, '
            f"not {crop!r}."
        ) from None
