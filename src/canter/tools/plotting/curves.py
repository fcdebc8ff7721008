"""Seeds as one curve: the interquartile mean and its interval (Agarwal et al., 2021)."""

import statistics
from typing import NamedTuple

import numpy as np

from canter.leaf import Array
from canter.tools.plotting.logged_runs import Series

_POINTS = 400
_RESAMPLES = 4_000
_SLACK = 0.05  # of a curve's length, by which seeds may differ and still count as finished


class Curve(NamedTuple):
    """`low` and `high` are NaN where some seed has no value, and for a single seed."""

    x: Array
    centre: Array
    low: Array
    high: Array
    is_whole: Array  # whether every seed has a value
    seeds: int


def moving_mean(values: Array, window: int) -> Array:
    """Of each value and those just before it."""
    counts = np.minimum(np.arange(1, len(values) + 1), window)
    # No running sum, in which one huge loss would drown all that follow.
    return np.convolve(values, np.ones(min(window, len(values))))[: len(values)] / counts


def interquartile_mean(values: Array) -> Array:
    """Over the first axis, without NaNs and the lowest and highest quarters, rounded down."""
    counts = np.isfinite(values).sum(0)
    ranks = np.arange(len(values))[:, None]
    is_kept = (ranks >= counts // 4) & (ranks < counts - counts // 4)
    return np.where(is_kept, np.sort(values, 0), 0).sum(0) / is_kept.sum(0)


def interval(values: Array) -> Array:
    """The 95% percentile bootstrap interval [2, point] of values [seed, point].

    A resample of sorted values is known by its ranks, so its mean is one row of weights.
    """
    count = len(values)
    ranks = np.sort(np.random.default_rng(0).integers(count, size=(_RESAMPLES, count)))
    middle = ranks[:, count // 4 : count - count // 4]
    weights = np.zeros((_RESAMPLES, count))
    np.add.at(weights, (np.arange(_RESAMPLES)[:, None], middle), 1 / middle.shape[1])
    return np.quantile(np.sort(values, 0).T @ weights.T, [0.025, 0.975], axis=1)


def curve(seeds: list[Series], window: int | None) -> Curve:
    """Seeds are interpolated to shared points, and never extended beyond their own."""
    usual = min(max(int(statistics.median(len(seed.x) for seed in seeds)) // 20, 1), 100)
    first, last = max(seed.x[0] for seed in seeds), min(seed.x[-1] for seed in seeds)
    x = np.unique(np.concatenate([seed.x for seed in seeds]))
    if len(x) > _POINTS:
        x = np.union1d(np.linspace(x[0], x[-1], _POINTS), [first, last])
    if first <= last:
        is_unfinished = x[-1] - last > _SLACK * x[-1]
        x = x[(x >= first) & ((x <= last) | is_unfinished)]
    windows = [window or (usual if seed.is_of_episodes else 1) for seed in seeds]
    values = np.array(
        [
            np.interp(x, seed.x, moving_mean(seed.y, own), np.nan, np.nan)
            for seed, own in zip(seeds, windows, strict=True)
        ]
    )
    has_any = np.isfinite(values).any(0)
    x, values = x[has_any], values[:, has_any]
    is_whole = np.isfinite(values).all(0)
    bounds = np.full((2, len(x)), np.nan)
    if len(seeds) > 1 and is_whole.any():
        bounds[:, is_whole] = interval(values[:, is_whole])
    return Curve(x, interquartile_mean(values), bounds[0], bounds[1], is_whole, len(seeds))
