"""`jaxlevel.batch`: many regressions in one call."""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from jaxlevel import validation
from jaxlevel.api.level_set import LevelSet
from jaxlevel.api.posterior import Posterior
from jaxlevel.api.regression import regression
from jaxlevel.errors import ConvergenceError, InputError
from jaxlevel.inputs.arrays import Points
from jaxlevel.io.export import compute_disjoint_shares
from jaxlevel.io.hosts import gather_from_hosts
from jaxlevel.parallel import devices, workers
from jaxlevel.results.tiers import read_tolerance

if TYPE_CHECKING:
    import pandas as pd

_PER_ROW_OPTIONS = ("noise", "trials", "exposure", "covariates")
_SUMMARY_FIELDS = ("rows", "edf", "noise_sd", "converged", "basis_limited")

# The names of the members, and a function that fits the member at an index.
type _Members = tuple[Sequence[Hashable], Callable[[int], Posterior]]


@dataclasses.dataclass(frozen=True)
class Failure:
    """A member of a batch that could not be fitted or mapped. Its truth value is False.

    Attributes:
        reason: The message of the error that the member raised.
    """

    reason: str

    def __bool__(self) -> bool:
        return False


@dataclasses.dataclass(frozen=True, eq=False)
class Batch(Sequence):
    """A sequence of posteriors or level sets, with a `Failure` for each member that failed.

    An integer or a slice indexes by position, and a string by name.

    Attributes:
        names: The name of each member.
        members: The members, in the order of `names`.
        width: The `width` that was passed to `batch`.
    """

    names: tuple[Hashable, ...]
    members: tuple[Any, ...]
    width: int | None = None

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, index: int | slice | str) -> Any:
        if isinstance(index, slice):
            return Batch(self.names[index], self.members[index], self.width)
        return self.named[index] if isinstance(index, str) else self.members[index]

    @functools.cached_property
    def named(self) -> dict[Hashable, Any]:
        """The members by name, including names that are not strings."""
        return dict(zip(self.names, self.members, strict=True))

    @property
    def failures(self) -> dict[Hashable, str]:
        """The `reason` of each failed member, by name."""
        return {name: member.reason for name, member in self.named.items() if not member}

    def level_set(self, level: ArrayLike, credibility: float = 0.95, **options: Any) -> "Batch":
        """Compute the level set of every member. Each is credible on its own, not jointly.

        Args:
            level: One level for all members, or one per member.
            credibility: The posterior probability that all labels of one member are correct.
            **options: Passed to `Posterior.level_set`, such as `tolerance`.

        Returns:
            A batch of `LevelSet`s with the same names. Failed members stay failed.

        Raises:
            InputError: If `level` has the wrong shape, or `credibility` or `tolerance` is invalid.
        """
        levels = validation.as_floats(level, "level")
        if levels.shape not in ((), (len(self),)):
            raise InputError(
                f"level must be one number, or one for each of the {len(self)} members."
            )
        validation.read_credibility(credibility, options.get("draws", 2000))
        read_tolerance(options.get("tolerance", 0))
        levels = np.broadcast_to(levels, len(self))

        def compute_level_set(index: int) -> LevelSet | Failure:
            member = self.members[index]
            return member and member.level_set(float(levels[index]), credibility, **options)

        return _build_batch(compute_level_set, self.names, self.width)

    def table(self) -> "pd.DataFrame":
        """Summarize the members.

        Returns:
            One row per member, indexed by name: its diagnostics, its `error` if it failed, and for
            a level set the level, the fraction of the domain with each label, the `tolerance`, and
            `no_data`, the part of `undecided` that lacks data.
        """
        import pandas as pd  # slow to import

        indices = range(len(self))
        rows = dict(workers.run_members(lambda index: build_summary_row(self[index]), indices, 1))
        frame = pd.DataFrame([rows[index] for index in indices])
        return frame.set_index(pd.Index(self.names, name="member"))

    def __repr__(self) -> str:
        return f"Batch of {len(self):,} members, of which {len(self.failures):,} failed"

    def _repr_html_(self) -> str:
        return f"<p>{self!r}</p>{self[:10].table().to_html(escape=True, na_rep='')}"


def batch(
    x: ArrayLike | Mapping[Hashable, ArrayLike],
    y: ArrayLike | Mapping[Hashable, ArrayLike],
    *,
    groups: ArrayLike | None = None,
    width: int | None = None,
    **options: Any,
) -> Batch:
    """Fit many regressions. A member that cannot be fitted does not affect the others.

    The data take one of three forms:

    - `x` (n, d) and `y` (n, k): k responses on one design, which share the work that depends on it.
    - `x` (n, d), `y` (n,) and `groups` (n,): one fit per group, in order of first appearance.
    - Two lists, or two mappings, of data sets of any sizes.

    Args:
        x: The inputs, or a list or mapping of inputs.
        y: The responses, or a list or mapping of responses.
        groups: The group label of each row.
        width: The number of members that share each kernel call, from 1 to 1,024. By default 1 on
            a CPU, and on an accelerator 256, or fewer where its memory requires.
        **options: Passed to `regression`. With `groups`, per-row options are split by group.

    Returns:
        A `Batch` with a `Posterior`, or a `Failure`, for each member. Members are named by column,
        group label, key or position.

    Raises:
        InputError: If the data have none of these forms, a group label is missing, there are no
            members, or two members have the same name.
    """
    width = None if width is None else validation.read_integer(width, "width", 1, 1024)
    if groups is not None:
        names, fit_member = _split_groups(x, y, groups, options)
    elif isinstance(y, Mapping) or _is_data_set_list(x, y):
        names, fit_member = _split_data_sets(x, y, options)
    else:
        names, fit_member = _split_columns(x, y, options)
    if len(set(names)) < len(names) or not names:
        raise InputError("A batch needs at least one member, and a different name for each.")
    return _build_batch(fit_member, names, width)


def _split_groups(x: Any, y: Any, groups: ArrayLike, options: dict[str, Any]) -> _Members:
    import pandas as pd  # slow to import

    codes, labels = pd.factorize(np.asarray(groups).ravel())
    if not len(codes) == len(x) == len(y) or codes.min() < 0:
        raise InputError("groups must hold a label for each row of x and y, with none missing.")
    group_rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])

    def fit_group(index: int) -> Posterior:
        rows = group_rows[index]
        per_row = [k for k in _PER_ROW_OPTIONS if np.shape(options.get(k, 0))[:1] == codes.shape]
        group_options = options | {key: _take_rows(options[key], rows) for key in per_row}
        return regression(_take_rows(x, rows), _take_rows(y, rows), **group_options)

    return labels.tolist(), fit_group


def _is_data_set_list(x: Any, y: object) -> bool:
    if not isinstance(y, list | tuple) or len(x) != len(y):
        return False
    return np.ndim(x[0]) > 0 and np.shape(y[0]) == np.shape(x[0])[:1]


def _split_data_sets(x: Any, y: Any, options: dict[str, Any]) -> _Members:
    names = list(y) if isinstance(y, Mapping) else range(len(y))
    return names, lambda index: regression(x[names[index]], y[names[index]], **options)


def _split_columns(x: Any, y: Any, options: dict[str, Any]) -> _Members:
    points = dataclasses.replace(Points.read(x, options.pop("domain", None)), design_sums={})
    if np.ndim(y) != 2 or len(y) != len(points.x):
        raise InputError(
            f"y must have the shape ({len(points.x)}, k), with a column for each response, "
            f"not {np.shape(y)}."
        )
    column_names = validation.get_column_names(y)
    table = getattr(y, "iloc", y) if column_names else np.asanyarray(y)
    names = column_names or range(np.shape(y)[1])
    return names, lambda index: regression(points, table[:, index], **options)


def capture_failure[T](task: Callable[[], T]) -> T | Failure:
    try:
        return task()
    except (ArithmeticError, ConvergenceError, ValueError) as error:
        return Failure(str(error))


def build_summary_row(member: Posterior | LevelSet | Failure) -> dict[str, object]:
    if isinstance(member, Failure):
        return {"error": member.reason}
    row: dict[str, object] = {}
    posterior = member.posterior if isinstance(member, LevelSet) else member
    if isinstance(member, LevelSet):
        row = {"level": member.level, **member.shares}
    row |= {field: getattr(posterior.diagnostics, field) for field in _SUMMARY_FIELDS}
    row["error"] = None
    if isinstance(member, LevelSet):
        no_data = compute_disjoint_shares(member)["no_data"]
        row |= {"tolerance": member.tolerance, "no_data": no_data}
    return row


def _build_batch(
    task: Callable[[int], object], names: Sequence[Hashable], width: int | None
) -> Batch:
    from tqdm import tqdm

    mesh = devices.get_placement().mesh
    indices = devices.get_process_indices(len(names), mesh)
    finished = workers.run_members(lambda i: capture_failure(lambda: task(i)), indices, width)
    results = dict(tqdm(finished, "batch", len(indices), delay=5, mininterval=1, leave=False))
    if mesh is not None and mesh.is_multi_process:
        for step in range(math.ceil(len(names) / indices.step)):  # singly, to bound the buffers
            own = [(index, results[index]) for index in indices[step : step + 1]]
            for gathered in gather_from_hosts(own):
                results.update(gathered)
    return Batch(tuple(names), tuple(results[index] for index in range(len(names))), width)


def _take_rows(table: Any, rows: np.ndarray) -> Any:
    indexable = table if hasattr(table, "shape") else np.asarray(table)
    return getattr(indexable, "iloc", indexable)[rows]
