"""Which observations are pictures, and which of their axes are rows and columns."""

import numpy as np

from canter.leaf import Leaf

CONVOLUTIONAL = ("small", "keypoints", "nature")
ENCODERS = (*CONVOLUTIONAL, "flat")
_LEAST_SIDE = 16  # below this, a picture is better read as a plain vector


def row_axis(shape: tuple[int, ...]) -> int:
    """Rows and columns are the neighbouring axes whose shorter one is longest. Others are channels.

    Among equals the squarer pair wins, and then the first.
    """
    pairs = [sorted(shape[axis : axis + 2]) for axis in range(len(shape) - 1)]
    return max(range(len(pairs)), key=lambda axis: (pairs[axis][0], -pairs[axis][1]))


def is_large_picture(leaf: Leaf) -> bool:
    """Bytes; or bools, or floats with the bounds that people give to pixels."""
    if not leaf.is_box or len(leaf.shape) < 2:
        return False
    axis = row_axis(leaf.shape)
    if min(leaf.shape[axis : axis + 2]) < _LEAST_SIDE:
        return False
    return leaf.is_image or _bounds(leaf) in ({0, 1}, {-1, 1}, {0, 255})


def _bounds(leaf: Leaf) -> set[float]:
    return {*np.unique(leaf.low).tolist(), *np.unique(leaf.high).tolist()}


def brightest(leaf: Leaf) -> float:
    """The size of a picture's largest value."""
    return float(max(-leaf.low.min(), leaf.high.max())) or 1.0


def is_picture(leaf: Leaf) -> bool:
    """Whether a convolutional encoder reads it."""
    return leaf.is_image or is_large_picture(leaf)
