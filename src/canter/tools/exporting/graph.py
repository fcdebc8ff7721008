"""An ONNX graph under construction, in which every computed array has a free batch axis."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from canter.leaf import Array

OPSET, _IR_VERSION = 18, 8  # old enough for the runtimes that robots have

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Tensor:
    """A computed array. Shapes and axes are those of one example: the batch's axis comes before."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    stored_shape: Shape  # a reshape costs no node until something reads its result

    def reshape(self, shape: Sequence[int]) -> Tensor:
        return replace(self, shape=tuple(shape))


type Value = Tensor | Array  # an array is a constant, and has no batch axis


class UnsupportedError(Exception):
    """The message names an operation that has no translation."""


def integers(values: Any) -> Array:
    return np.array(values, np.int64)


class Graph:
    """Equal constants and equal nodes are added once."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._names: dict[Hashable, str] = {}

    def input(self, name: str, shape: Shape, dtype: Any) -> Tensor:
        tensor = Tensor(name, shape, np.dtype(dtype), shape)
        self._inputs.append(_declared(name, tensor))
        return tensor

    def output(self, name: str, value: Value) -> None:
        tensor = self.batched(value)
        self._nodes.append(helper.make_node("Identity", [self._name(tensor)], [name]))
        self._outputs.append(_declared(name, tensor))

    def model(self, name: str, **details: Any) -> onnx.ModelProto:
        graph = helper.make_graph(self._nodes, name, self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, **details)

    def node(
        self,
        kind: str,
        inputs: Sequence[Value],
        shape: Sequence[int],
        dtype: Any = None,
        **attributes: Any,
    ) -> Tensor:
        """`shape` is the result's. Its dtype is the first input's, unless given."""
        names = [self._name(value) for value in inputs]
        key = kind, *names, repr(attributes)
        if key not in self._names:
            name = self._names[key] = f"/{kind}_{len(self._nodes)}"
            self._nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        dtype = inputs[0].dtype if dtype is None else np.dtype(dtype)
        return Tensor(self._names[key], tuple(shape), dtype, tuple(shape))

    def elementwise(
        self, kind: str, *inputs: Value | float, dtype: Any = None, **attributes: Any
    ) -> Tensor:
        """Inputs broadcast as NumPy's do. A Python number takes the first array's dtype."""
        first = next(x for x in inputs if not isinstance(x, int | float))
        values = [np.array(x, first.dtype) if isinstance(x, int | float) else x for x in inputs]
        shape = np.broadcast_shapes(*(x.shape for x in values))

        def squeezed(sizes: Shape) -> list[int]:  # which spares most reshapes
            sizes = (1,) * (len(shape) - len(sizes)) + sizes
            return [size for size, whole in zip(sizes, shape, strict=True) if whole != 1]

        values = [x.reshape(squeezed(x.shape)) for x in values]
        return self.node(kind, values, squeezed(shape), dtype, **attributes).reshape(shape)

    def cast(self, x: Value, dtype: Any) -> Value:
        if not isinstance(x, Tensor):
            return x.astype(dtype)
        if x.dtype == dtype:
            return x
        stored = x.reshape(x.stored_shape)
        return self.node("Cast", [stored], stored.shape, dtype, to=_type(dtype)).reshape(x.shape)

    def where(self, condition: Value, yes: Value, no: Value) -> Value:
        dtype = np.int32 if yes.dtype == bool else yes.dtype  # runtimes lack it for flags
        choices = self.cast(yes, dtype), self.cast(no, dtype)
        return self.cast(self.elementwise("Where", condition, *choices, dtype=dtype), yes.dtype)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if not isinstance(x, Tensor):
            return x.transpose(order)
        shape = [x.shape[axis] for axis in order]
        moved = [axis for axis in order if x.shape[axis] != 1]
        if moved != (kept := sorted(moved)):
            x = self.node(
                "Transpose",
                [x.reshape([x.shape[axis] for axis in kept])],
                [x.shape[axis] for axis in moved],
                perm=[0, *(kept.index(axis) + 1 for axis in moved)],
            )
        return x.reshape(shape)

    def expand(self, x: Value, shape: Sequence[int]) -> Value:
        """Repeat `x` along its axes of size 1."""
        if not isinstance(x, Tensor):
            return np.broadcast_to(x, shape)
        if x.shape == tuple(shape):
            return x
        return self.node("Expand", [x, integers([1, *shape])], shape)

    def cut(self, x: Value, spans: dict[int, range]) -> Value:
        """The part of `x` at a rising range of positions on some of its axes."""
        spans = {axis: span for axis, span in spans.items() if len(span) != x.shape[axis]}
        if not isinstance(x, Tensor):
            for axis, span in spans.items():
                x = x.take(span, axis)
            return x
        if not spans:
            return x
        shape = [len(spans.get(axis, range(size))) for axis, size in enumerate(x.shape)]
        rows = [(span.start, span.stop, axis + 1, span.step) for axis, span in spans.items()]
        return self.node("Slice", [x, *integers(rows).T], shape)

    def join(self, parts: Sequence[Value], axis: int) -> Value:
        parts = [x for x in parts if x.shape[axis]]
        if len(parts) == 1:
            return parts[0]
        shape = list(parts[0].shape)
        shape[axis] = sum(x.shape[axis] for x in parts)
        return self.node("Concat", list(map(self.batched, parts)), shape, axis=axis + 1)

    def take(self, x: Value, places: Value) -> Tensor:
        """The entries of `x` at `places`, which count through it as if it were flat."""
        flat, places = x.reshape([math.prod(x.shape)]), self.cast(places, np.int64)
        if isinstance(flat, Tensor) and isinstance(places, Tensor):
            row = places.reshape([math.prod(places.shape)])
            return self.node("GatherElements", [flat, row], row.shape, axis=1).reshape(places.shape)
        return self.node("Gather", [flat, places], places.shape, axis=int(isinstance(x, Tensor)))

    def batched(self, x: Value) -> Tensor:
        """A constant once for each example, for the operators that do not broadcast."""
        if isinstance(x, Tensor):
            return x
        first = Tensor(self._inputs[0].name, (), np.dtype(np.int64), ())
        batch = self.node("Shape", [first], (), end=1)
        sizes = self.node("Concat", [batch, integers([1])], (), axis=0)
        return self.node("Expand", [x.reshape(1, -1), sizes], [x.size]).reshape(x.shape)

    def _name(self, x: Value) -> str:
        if isinstance(x, Tensor):
            if x.shape == x.stored_shape:
                return x.name
            stored = x.reshape(x.stored_shape)
            return self.node("Reshape", [stored, integers([0, *x.shape])], x.shape).name
        key = x.dtype, x.shape, x.tobytes()
        if key not in self._names:
            self._names[key] = f"/constant_{len(self._constants)}"
            self._constants.append(numpy_helper.from_array(np.asarray(x), self._names[key]))
        return self._names[key]


def _type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _declared(name: str, tensor: Tensor) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _type(tensor.dtype), ["batch", *tensor.shape])
