"""JAX's primitives that only move values, as ONNX operators."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from canter.leaf import Array
from canter.tools.exporting.arithmetic import Rule
from canter.tools.exporting.graph import Graph, Tensor, UnsupportedError, Value, integers


def evaluate(equation: Any, inputs: Sequence[Any]) -> list[Any]:
    """The equation's results for constants."""
    results = equation.primitive.bind(*inputs, **equation.params)
    return results if equation.primitive.multiple_results else [results]


def _shape(equation: Any) -> tuple[int, ...]:
    return equation.outvars[0].aval.shape


def _reshape(graph: Graph, equation: Any, x: Value) -> Value:
    if equation.primitive.name == "reshape" and equation.params["dimensions"]:
        x = graph.transpose(x, equation.params["dimensions"])
    return x.reshape(_shape(equation))


def _broadcast(graph: Graph, equation: Any, x: Value) -> Value:
    sizes = dict(zip(equation.params["broadcast_dimensions"], x.shape, strict=True))
    shape = _shape(equation)
    return graph.expand(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _slice(graph: Graph, equation: Any, x: Value) -> Value:
    options = equation.params
    strides = options["strides"] or [1] * len(x.shape)
    spans = map(range, options["start_indices"], options["limit_indices"], strides, strict=True)
    return graph.cut(x, dict(enumerate(spans)))


def _split(graph: Graph, equation: Any, x: Value) -> list[Value]:
    edges = itertools.pairwise(itertools.accumulate(equation.params["sizes"], initial=0))
    return [graph.cut(x, {equation.params["axis"]: range(*pair)}) for pair in edges]


def unstack(graph: Graph, x: Value, axis: int) -> list[Value]:
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return [graph.cut(x, {axis: range(i, i + 1)}).reshape(shape) for i in range(x.shape[axis])]


def stack(graph: Graph, parts: Sequence[Value], axis: int) -> Value:
    return graph.join([x.reshape([*x.shape[:axis], 1, *x.shape[axis:]]) for x in parts], axis)


def _numbers(x: Value, first: int = 0) -> Array:
    return np.arange(first, first + math.prod(x.shape), dtype=np.int32).reshape(x.shape)


def _rearranged(
    graph: Graph, equation: Any, *inputs: Value, moved: Sequence[int] = (0, 1)
) -> Value:
    """Whatever the primitive, moving the entries' numbers shows where each result comes from.

    `moved` are the inputs that hold entries. The others hold positions.
    """
    arguments, sources, count = list(inputs), [], 0
    for index, x in enumerate(inputs):
        if index in moved:
            arguments[index], size = _numbers(x, count), math.prod(x.shape)
            sources.append(x.reshape([size]))
            count += size
        elif isinstance(x, Tensor):
            raise UnsupportedError(f"{equation.primitive.name} at computed positions")
    return graph.take(graph.join(sources, 0), np.asarray(*evaluate(equation, arguments)))


def _overwrite(graph: Graph, equation: Any, x: Value, index: Value, new: Value) -> Value:
    """A scatter. Its usual case, one block, must not cost a look-up for every entry."""
    numbers = equation.params["dimension_numbers"]
    axes = numbers.scatter_dims_to_operand_dims
    if not isinstance(index, Tensor) and index.shape == (1,) and len(axes) == 1:
        [axis], [start], size = axes, index.tolist(), x.shape[axes[0]]
        block = list(new.shape)
        for inserted in numbers.inserted_window_dims:
            block.insert(inserted, 1)
        end = start + block[axis]
        if start >= 0 and end <= size and (*block[:axis], size, *block[axis + 1 :]) == x.shape:
            before, after = ([span] if span else [] for span in (range(start), range(end, size)))
            parts = [graph.cut(x, {axis: span}) for span in before + after]
            parts.insert(len(before), new.reshape(block))
            return graph.join(parts, axis)
    return _rearranged(graph, equation, x, index, new, moved=(0, 2))


def _pad(graph: Graph, equation: Any, x: Value, filling: Value) -> Value:
    low, high, between = integers(equation.params["padding_config"]).T
    if between.any() or isinstance(filling, Tensor) or x.dtype == bool:
        return _rearranged(graph, equation, x, filling)
    ends = x.shape + np.minimum(high, 0)
    x = graph.cut(x, dict(enumerate(map(range, np.maximum(-low, 0), ends, strict=True))))
    if x.shape == _shape(equation):
        return x
    widths = integers([0, *low, 0, *high]).clip(0)
    return graph.node("Pad", [x, widths, filling], _shape(equation))


def _offset(graph: Graph, x: Value, starts: dict[int, Value], sizes: Sequence[int]) -> Value:
    """The flat place in `x` of a block of `sizes`. JAX keeps such a block within the array."""
    total: Value = np.zeros((), np.int32)
    for axis, start in starts.items():
        start = graph.elementwise("Max", graph.batched(graph.cast(start, np.int32)), 0)
        start = graph.elementwise("Min", start, x.shape[axis] - sizes[axis])
        step = graph.elementwise("Mul", start, math.prod(x.shape[axis + 1 :]))
        total = graph.elementwise("Add", step, total)
    return total


def _dynamic_slice(graph: Graph, equation: Any, x: Value, *starts: Value) -> Value:
    shape = _shape(equation)
    first = _numbers(x)[tuple(map(slice, shape))]
    offset = _offset(graph, x, dict(enumerate(starts)), shape)
    return graph.take(x, graph.elementwise("Add", offset, first))


def _gather(graph: Graph, equation: Any, x: Value, indices: Value) -> Value:
    """An index out of range reads the nearest entry, also where JAX would give NaN."""
    numbers, sizes = equation.params["dimension_numbers"], equation.params["slice_sizes"]
    known = np.zeros(indices.shape, np.int32) if isinstance(indices, Tensor) else indices
    places: Value = np.asarray(jax.lax.gather(_numbers(x), known, numbers, sizes, mode="clip"))
    if isinstance(indices, Tensor):
        columns = unstack(graph, indices, len(indices.shape) - 1)
        offset = _offset(graph, x, dict(zip(numbers.start_index_map, columns, strict=True)), sizes)
        shape = [1 if i in numbers.offset_dims else size for i, size in enumerate(places.shape)]
        places = graph.elementwise("Add", offset.reshape(shape), places)
    return graph.take(x, places)


def _same(graph: Graph, equation: Any, *inputs: Value) -> list[Value]:
    return list(inputs)


OF_CONSTANTS_TOO: dict[str, Rule] = {
    "copy": _same,
    "name": _same,
    "optimization_barrier": _same,
    "stop_gradient": _same,
    "reshape": _reshape,
    "squeeze": _reshape,
    "broadcast_in_dim": _broadcast,
    "transpose": lambda g, equation, x: g.transpose(x, equation.params["permutation"]),
    "slice": _slice,
    "split": _split,
    "unstack": lambda g, equation, x: unstack(g, x, equation.params["axis"]),
}
"""These also take constants alone, which spares JAX a compilation for each."""

RULES: dict[str, Rule] = {
    **OF_CONSTANTS_TOO,
    "concatenate": lambda g, equation, *parts: g.join(parts, equation.params["dimension"]),
    "stack": lambda g, equation, *parts: stack(g, parts, equation.params["axis"]),
    "pad": _pad,
    "rev": _rearranged,
    "tile": _rearranged,
    "scatter": _overwrite,
    "gather": _gather,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _rearranged,
}
