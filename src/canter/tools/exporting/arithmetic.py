"""JAX's primitives that compute, as ONNX operators.

A rule takes the graph, the equation, and the equation's inputs, of which at least one is computed.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from canter.tools.exporting.graph import Graph, Tensor, UnsupportedError, Value, integers

Rule = Callable[..., Value | list[Value]]

_NAMED_ALIKE = "abs add atan ceil cos cosh div erf exp floor log max min mul neg pow round sign sin"
_OPERATORS = {name: name.title() for name in f"{_NAMED_ALIKE} sinh sqrt sub tan tanh".split()}
_OPERATORS |= {"add_any": "Add", "logistic": "Sigmoid", "atanh": "Atanh", "asinh": "Asinh"}
_COMPARISONS = {
    "eq": "Equal",
    "lt": "Less",
    "gt": "Greater",
    "le": "LessOrEqual",
    "ge": "GreaterOrEqual",
}
_REDUCTIONS = {"sum": "Sum", "prod": "Prod", "max": "Max", "min": "Min", "or": "Max", "and": "Min"}


def _operator(kind: str, graph: Graph, equation: Any, *inputs: Value) -> Value:
    return graph.elementwise(kind, *inputs)


def _comparison(kind: str, graph: Graph, equation: Any, *inputs: Value) -> Value:
    return graph.elementwise(kind, *inputs, dtype=bool)


def _logic(kind: str, graph: Graph, equation: Any, *inputs: Value) -> Value:
    return graph.elementwise(kind if inputs[0].dtype == bool else f"Bitwise{kind}", *inputs)


def _unequal(graph: Graph, equation: Any, x: Value, y: Value) -> Value:
    return graph.elementwise("Not", graph.elementwise("Equal", x, y, dtype=bool))


def _integer_power(graph: Graph, equation: Any, x: Value) -> Value:
    exponent = equation.params.get("y", 2)
    power = functools.reduce(functools.partial(graph.elementwise, "Mul"), [x] * abs(exponent))
    return power if exponent > 0 else graph.elementwise("Reciprocal", power)


def select(graph: Graph, equation: Any, which: Value, *cases: Value) -> Value:
    if which.dtype == bool:
        return graph.where(which, cases[-1], cases[0])
    chosen = cases[0]
    for index, case in enumerate(cases[1:], 1):
        chosen = graph.where(graph.elementwise("Equal", which, index, dtype=bool), case, chosen)
    return chosen


def _reduce(kind: str, graph: Graph, equation: Any, x: Value) -> Value:
    if not (axes := equation.params["axes"]):
        return x
    numbers = graph.cast(x, np.int32) if x.dtype == bool else x
    shape = equation.outvars[0].aval.shape
    result = graph.node(f"Reduce{kind}", [numbers, integers(axes) + 1], shape, keepdims=0)
    return graph.cast(result, x.dtype)


def _place_of(kind: str, graph: Graph, equation: Any, x: Value) -> Value:
    [axis], result = equation.params["axes"], equation.outvars[0].aval
    numbers = graph.cast(x, np.int32) if x.dtype == bool else x
    place = graph.node(kind, [numbers], result.shape, np.int64, axis=axis + 1, keepdims=0)
    return graph.cast(place, result.dtype)


def _running_sum(graph: Graph, equation: Any, x: Value) -> Value:
    axis, reverse = equation.params["axis"], int(equation.params["reverse"])
    return graph.node("CumSum", [x, integers(axis + 1)], x.shape, reverse=reverse)


def _product(graph: Graph, equation: Any, left: Value, right: Value) -> Value:
    summed, paired = equation.params["dimension_numbers"]
    result = equation.outvars[0].aval
    lead = [math.prod(left.shape[axis] for axis in paired[0])] if paired[0] else []

    def matrices(x: Value, side: int, sums_rows: bool) -> Value:
        free = [axis for axis in range(len(x.shape)) if axis not in (*summed[side], *paired[side])]
        groups = (summed[side], free) if sums_rows else (free, summed[side])
        sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
        x = graph.transpose(graph.cast(x, result.dtype), [*paired[side], *groups[0], *groups[1]])
        return x.reshape([*lead, *sizes])

    # With weights on the right, a runtime makes one product of the whole batch.
    is_swapped = not isinstance(left, Tensor)
    left, right = matrices(left, 0, is_swapped), matrices(right, 1, not is_swapped)
    left, right = (right, left) if is_swapped else (left, right)
    shape = [*left.shape[:-1], right.shape[-1]]
    if shape[:-1] == [1] and not isinstance(right, Tensor):  # a plain dense layer
        left = left.reshape(left.shape[-1:])
    product: Value
    product = graph.node("MatMul", [left, right], [*left.shape[:-1], shape[-1]]).reshape(shape)
    if is_swapped:
        product = graph.transpose(product, [0, 2, 1] if lead else [1, 0])
    return product.reshape(result.shape)


def _convolution(graph: Graph, equation: Any, x: Value, weight: Value) -> Value:
    options, shape = equation.params, equation.outvars[0].aval.shape
    if isinstance(weight, Tensor) or {*options["lhs_dilation"], options["batch_group_count"]} != {
        1
    }:
        raise UnsupportedError("a transposed convolution, or one whose kernel is computed")
    x_order, weight_order, order = options["dimension_numbers"]
    x, shape = graph.transpose(x, x_order), [shape[axis] for axis in order]
    # The operator has one leading axis, so the batch's joins the convolution's own.
    pictures = graph.node("Reshape", [x, integers([-1, *x.shape[1:]])], ())
    maps = graph.node(
        "Conv",
        [pictures, graph.transpose(weight, weight_order)],
        (),
        strides=options["window_strides"],
        pads=integers(options["padding"]).T.ravel().tolist(),
        dilations=options["rhs_dilation"],
        group=options["feature_group_count"],
    )
    maps = graph.node("Reshape", [maps, integers([-1, *shape])], shape)
    return graph.transpose(maps, np.argsort(order).tolist())


def _pool(kind: str, neutral: float, graph: Graph, equation: Any, x: Value) -> Value:
    options, size = equation.params, math.prod(x.shape)
    if {*options["base_dilation"], *options["window_dilation"]} != {1}:
        raise UnsupportedError("dilated pooling")
    places = np.pad(np.arange(size).reshape(x.shape), options["padding"], constant_values=size)
    windows = np.lib.stride_tricks.sliding_window_view(places, options["window_dimensions"])
    windows = windows[tuple(slice(None, None, stride) for stride in options["window_strides"])]
    shape = equation.outvars[0].aval.shape
    padded = graph.join([x.reshape([size]), np.full(1, neutral, x.dtype)], 0)
    entries = graph.take(padded, windows.reshape(*shape, -1))
    return graph.node(f"Reduce{kind}", [entries, integers([-1])], shape, keepdims=0)


def _each(rule: Rule, kinds: dict[str, str], prefix: str = "") -> dict[str, Rule]:
    return {prefix + name: functools.partial(rule, kind) for name, kind in kinds.items()}


RULES: dict[str, Rule] = {
    **_each(_operator, _OPERATORS),
    **_each(_comparison, _COMPARISONS),
    **_each(_logic, {"and": "And", "or": "Or", "xor": "Xor", "not": "Not"}),
    **_each(_reduce, _REDUCTIONS, "reduce_"),
    **_each(_place_of, {"argmax": "ArgMax", "argmin": "ArgMin"}),
    "ne": _unequal,
    "integer_pow": _integer_power,
    "square": _integer_power,
    "rsqrt": lambda g, _, x: g.elementwise("Reciprocal", g.elementwise("Sqrt", x)),
    "log1p": lambda g, _, x: g.elementwise("Log", g.elementwise("Add", x, 1)),
    "expm1": lambda g, _, x: g.elementwise("Sub", g.elementwise("Exp", x), 1),
    "erfc": lambda g, _, x: g.elementwise("Sub", 1, g.elementwise("Erf", x)),
    "rem": lambda g, _, x, y: g.elementwise("Mod", x, y, fmod=1),
    "is_finite": lambda g, _, x: g.elementwise("Less", g.elementwise("Abs", x), np.inf, dtype=bool),
    "clamp": lambda g, _, low, x, high: g.elementwise("Min", g.elementwise("Max", x, low), high),
    "convert_element_type": lambda g, equation, x: g.cast(x, equation.params["new_dtype"]),
    "select_n": select,
    "cumsum": _running_sum,
    "dot_general": _product,
    "conv_general_dilated": _convolution,
    "reduce_window_max": functools.partial(_pool, "Max", -np.inf),
    "reduce_window_min": functools.partial(_pool, "Min", np.inf),
    "reduce_window_sum": functools.partial(_pool, "Sum", 0),
}
