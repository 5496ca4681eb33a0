"""Test functions on the unit cube. Each maps points (n, d) to values (n,)."""

import numpy as np


def paper(points: np.ndarray) -> np.ndarray:
    """Section 5.2 of Li and Ghosal, on [-1, 1]^2. It jumps at the origin."""
    x, y = points.T
    density = np.exp(-0.5 * ((np.hypot(x, y) - 0.5) / 0.3) ** 2) / (0.3 * np.sqrt(2 * np.pi))
    return 1 + density ** (1 + np.cos(np.arctan2(y, x)) ** 2)


def ring(points: np.ndarray) -> np.ndarray:
    return paper(2 * points - 1)


def franke(points: np.ndarray) -> np.ndarray:
    x, y = 9 * points.T
    return (
        0.75 * np.exp(-((x - 2) ** 2 + (y - 2) ** 2) / 4)
        + 0.75 * np.exp(-((x + 1) ** 2) / 49 - (y + 1) / 10)
        + 0.5 * np.exp(-((x - 7) ** 2 + (y - 3) ** 2) / 4)
        - 0.2 * np.exp(-((x - 4) ** 2) - (y - 7) ** 2)
    )


def rough(points: np.ndarray) -> np.ndarray:
    """Plane waves over six octaves, the finest of them below what 2,000 points resolve."""
    x, y = points.T
    total = np.zeros(len(points))
    for octave, wave in np.ndindex(6, 2):
        angle = 2.4 * octave + 2.1 * wave
        phase = 4 * 1.7**octave * (x * np.cos(angle) + y * np.sin(angle)) + octave + 3 * wave
        total += 0.3 * 1.7 ** (-1.3 * octave) * np.cos(phase)
    return total


def front(points: np.ndarray) -> np.ndarray:
    x, y = points.T
    return 0.5 * np.tanh((y - 0.5 - 0.15 * np.sin(6 * x)) / 0.04)


def hotspot(points: np.ndarray) -> np.ndarray:
    x, y = points.T
    return 0.5 * x + np.exp(-((x - 0.3) ** 2 + (y - 0.6) ** 2) / 0.004)


def plane(points: np.ndarray) -> np.ndarray:
    x, y = points.T
    return x + 0.5 * y


def sine(points: np.ndarray) -> np.ndarray:
    return np.sin(8 * points[:, 0])


def step(points: np.ndarray) -> np.ndarray:
    return 0.5 * np.tanh((points[:, 0] - 0.5) / 0.02)


def bump(points: np.ndarray) -> np.ndarray:
    return np.exp(-8 * np.sum((points - 0.5) ** 2, axis=1))


def ball(points: np.ndarray) -> np.ndarray:
    return 0.5 * np.tanh((0.3 - np.linalg.norm(points - 0.5, axis=1)) / 0.06)


def spiral(points: np.ndarray) -> np.ndarray:
    """A narrow ridge that winds outwards."""
    x, y = (points - 0.5).T
    turn = np.arctan2(y, x) - 15 * np.hypot(x, y)
    return np.exp(1.5 * (np.cos(turn) - 1)) * (1 - np.exp(-40 * (x**2 + y**2)))


def roof(points: np.ndarray) -> np.ndarray:
    """Planes that meet in kinks."""
    x, y = points.T
    return np.min([2.2 * x + 0.3 * y, 1.9 - 1.4 * x - 0.6 * y, 0.1 + 2.5 * y - 0.4 * x], axis=0)


def ripple(points: np.ndarray) -> np.ndarray:
    """Circular waves that shorten and fade towards one corner."""
    radius = np.hypot(*(points - (1.05, -0.1)).T)
    return 0.6 * np.sqrt(radius) * np.sin(9 / (radius + 0.35))


def canyon(points: np.ndarray) -> np.ndarray:
    """A V-shaped valley that meanders through rolling terrain."""
    x, y = points.T
    across = x - 0.45 - 0.2 * np.sin(5 * y + 1) - 0.15 * y
    return 0.25 * np.cos(4 * x + 2 * y) - 0.9 * np.exp(-np.abs(across) / 0.08)


# Densities, up to their normalising constants


def blobs(points: np.ndarray) -> np.ndarray:
    """A broad, tilted mode beside a narrow one."""
    x, y = points.T
    broad = ((x + y - 0.75) / 0.3) ** 2 + ((x - y + 0.05) / 0.16) ** 2
    narrow = ((x - 0.75) ** 2 + (y - 0.7) ** 2) / 0.06**2
    return np.exp(-broad / 2) + 1.5 * np.exp(-narrow / 2)


def banana(points: np.ndarray) -> np.ndarray:
    x, y = points.T
    return np.exp(-(((x - 0.5) / 0.18) ** 2 + ((y - 0.3 - 2 * (x - 0.5) ** 2) / 0.07) ** 2) / 2)


def wall(points: np.ndarray) -> np.ndarray:
    """Highest on one edge of the square."""
    x, y = points.T
    return np.exp(-5 * x) * (1 + 0.6 * np.sin(2 * np.pi * y)) + 0.02


def waves(points: np.ndarray) -> np.ndarray:
    """Smooth, positive and periodic, so that it suits every one of the paper's models."""
    x, y = 2 * np.pi * points.T
    return np.exp(0.6 * np.sin(x) + 0.5 * np.cos(y) + 0.2 * np.sin(x + y))
