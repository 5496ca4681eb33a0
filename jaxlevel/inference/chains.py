"""Running Markov chains until they pass their convergence checks."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from jax import Array
from numpyro import diagnostics
from tqdm import tqdm

CHAIN_COUNT = 4
DRAW_COUNT = 2000
BLOCK_LENGTH = 25  # iterations in one compiled call
_MAX_RUNS = 5  # each twice as long as the last
_MAX_R_HAT, _MIN_EFFECTIVE_SIZE, _MAX_DIVERGENT_FRACTION = 1.05, 150, 0.01
_MAX_MONITORED = 512


class Convergence(NamedTuple):
    """The worst figures over the coefficients, each of which is a local average of the function."""

    method: str
    draws: int
    r_hat: float
    effective_size: float
    divergences: int | None  # None if the sampler did not record them

    @classmethod
    def from_draws(cls, method: str, draws: np.ndarray, divergences: int | None) -> Self:
        """For draws in the shape (iterations, chains, ...)."""
        flat = draws.reshape(*draws.shape[:2], -1).swapaxes(0, 1)
        varying = np.flatnonzero(np.ptp(flat, axis=(0, 1)) != 0)
        indices = np.random.default_rng(0).permutation(varying)[:_MAX_MONITORED]
        monitored = flat[..., indices].astype(float)
        # NUTS is often antithetic, which overstates its mixing, so absolute deviations count too.
        monitored = np.concatenate([monitored, np.abs(monitored - monitored.mean(axis=(0, 1)))], 2)
        with np.errstate(all="ignore"):  # a stuck chain gives NaN, which fails the checks
            r_hat = np.max(diagnostics.split_gelman_rubin(monitored), initial=0)
            sizes = np.abs(diagnostics.effective_sample_size(monitored))
        count = draws.shape[0] * draws.shape[1]
        min_size = np.min(sizes, initial=count if len(indices) else 0)
        return cls(method, count, float(r_hat), float(min_size), divergences)

    @property
    def converged(self) -> bool:
        mixed = self.r_hat <= _MAX_R_HAT and self.effective_size >= _MIN_EFFECTIVE_SIZE
        return mixed and not self.diverged

    @property
    def diverged(self) -> bool:
        return (self.divergences or 0) > _MAX_DIVERGENT_FRACTION * self.draws

    def __str__(self) -> str:
        count = self.divergences
        divergences = "divergences not collected" if count is None else f"{count} divergences"
        return (
            f"{self.method}, {self.draws:,} draws; R-hat {self.r_hat:.3f}, effective size "
            f"{self.effective_size:.0f}, {divergences}"
        )


def run_chains[State](
    method: str,
    advance: Callable[[State, bool], tuple[State, Array, Array | int]],
    state: State,
    *,
    warmup: int,
    draws: int,
    retune: Callable[[State, Convergence], State],
) -> tuple[np.ndarray, Convergence]:
    """Return about `draws` draws (draws, ...), from longer, thinned runs until the checks pass.

    `advance(state, is_warmup)` makes `BLOCK_LENGTH` iterations, and returns the state, the draws
    (iterations, chains, ...) and the number of divergences. `retune` acts on a failed run.
    """
    block_count, warmup_blocks = (
        -(-draws // (BLOCK_LENGTH * CHAIN_COUNT)),
        -(-warmup // BLOCK_LENGTH),
    )
    for run in range(_MAX_RUNS):
        thinning, blocks, divergences = 2**run, [], 0
        steps = range(-warmup_blocks, block_count * thinning)
        for step in tqdm(
            steps, method, unit_scale=BLOCK_LENGTH, delay=5, mininterval=1, leave=False
        ):
            state, block, diverged = advance(state, step < 0)
            values = np.asarray(block)
            if step >= 0:
                blocks.append(values[-step * BLOCK_LENGTH % thinning :: thinning].copy())
                divergences += int(diverged)
        chains = np.concatenate(blocks)
        report = Convergence.from_draws(method, chains, -(-divergences // thinning))
        if report.converged:
            break
        state = retune(state, report)
    return chains.reshape(-1, *chains.shape[2:]), report
