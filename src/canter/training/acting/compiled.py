"""Compiled calls that cost little: one packed buffer in, one out.

A call into JAX costs by its number of arrays, and a small network's step is mostly that cost.
"""

import collections
import functools
import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from canter.leaf import Array
from canter.nn.hardware import Device, compiler_options, full_precision

_ALIGNMENT = 64


class Packer:
    """A pytree of arrays as 32-bit words and, if it has images, as bytes."""

    def __init__(self, example: Any) -> None:
        leaves, self._structure = jax.tree.flatten(example)
        self._forms = [(_travels_as(leaf.dtype), leaf.shape) for leaf in leaves]
        ends = {False: 0, True: 0}
        self._spans = []
        for dtype, shape in self._forms:
            is_bytes = dtype == np.uint8
            start, ends[is_bytes] = ends[is_bytes], ends[is_bytes] + math.prod(shape)
            self._spans.append((int(is_bytes), slice(start, ends[is_bytes])))
        self._sizes = ends

    def buffers(self) -> list[Array]:
        words = _aligned(4 * self._sizes[False]).view(np.int32)
        return [words, _aligned(self._sizes[True])] if self._sizes[True] else [words]

    def unpack(self, buffers: Sequence[Any]) -> Any:
        """The tree: views of NumPy buffers, or slices of traced ones."""
        return jax.tree.unflatten(
            self._structure,
            [
                buffers[which][span].view(dtype).reshape(shape)
                for (which, span), (dtype, shape) in zip(self._spans, self._forms, strict=True)
            ],
        )

    def pack(self, tree: Any) -> jax.Array:
        """A traced tree without images as words."""
        pairs = zip(jax.tree.leaves(tree), self._forms, strict=True)
        return jnp.concatenate([x.astype(dtype).ravel().view(jnp.int32) for x, (dtype, _) in pairs])


class Program:
    """`function(state, inputs)`, compiled once. `state` is passed as its list of leaves.

    With `changes_state`, the function returns (state, outputs) and reuses the state's memory.
    Otherwise it returns the outputs alone. `work` is weights times the rows they are applied to.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        state: Any,
        inputs: Any,
        work: int,
        device: Device,
        *,
        changes_state: bool = False,
    ) -> None:
        leaves, structure = jax.tree.flatten(state)
        self.inputs = Packer(inputs)
        self.changes_state = changes_state

        def packed(leaves: list[jax.Array], *buffers: jax.Array) -> Any:
            result = function(jax.tree.unflatten(structure, leaves), self.inputs.unpack(buffers))
            outputs = result[1] if changes_state else result
            self.outputs = Packer(jax.tree.map(_without_bytes, outputs))
            words = self.outputs.pack(outputs)
            return (jax.tree.leaves(result[0]), words) if changes_state else words

        where = jax.sharding.make_single_device_sharding(device)
        shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=where) for leaf in leaves]
        jitted = jax.jit(packed, donate_argnums=0 if changes_state else ())
        with full_precision(device):
            lowered = jitted.lower(shapes, *self.inputs.buffers())
        self._compiled = Future[Any]()
        options = compiler_options(work, device)
        threading.Thread(target=self._compile, args=(lowered, options)).start()

    @functools.cached_property
    def run(self) -> Any:
        """It waits for the compiler, which works in a thread while the next program is traced."""
        return self._compiled.result()

    def _compile(self, lowered: Any, options: dict[str, Any]) -> None:
        try:
            self._compiled.set_result(lowered.compile(options))
        except Exception as error:
            self._compiled.set_exception(error)


class Call:
    """A program with buffers of its own. Fill the arrays of `inputs`, run, and read `outputs`."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._buffers = program.inputs.buffers()
        self.inputs = program.inputs.unpack(self._buffers)
        [self._words] = program.outputs.buffers()
        self.outputs = program.outputs.unpack([self._words])
        self.unfinished = collections.deque[jax.Array]()

    def read(self, state: list[jax.Array]) -> None:
        self._words[...] = self.program.run(state, *self._buffers)

    def change(self, state: list[jax.Array]) -> list[jax.Array]:
        """The new state. The old one is consumed."""
        state, self._words[...] = self.program.run(state, *self._buffers)
        return state

    def start(self, state: list[jax.Array]) -> list[jax.Array]:
        """`read` or `change`, without waiting. `inputs` may be filled again at once."""
        result = self.program.run(state, *map(np.copy, self._buffers))
        state, words = result if self.program.changes_state else (state, result)
        words.copy_to_host_async()
        self.unfinished.append(words)
        return state

    def finish(self) -> None:
        """Wait for the oldest unfinished call, and put its results in `outputs`."""
        self._words[...] = self.unfinished.popleft()


def fill(destination: Any, source: Any) -> None:
    """Copy a tree of arrays into one of the same form."""
    for to, value in zip(jax.tree.leaves(destination), jax.tree.leaves(source), strict=True):
        to[...] = value


def _aligned(size: int) -> Array:
    """Bytes that JAX on a CPU reads where they lie. Others it copies first."""
    room = np.zeros(size + _ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % _ALIGNMENT :][:size]


def _travels_as(dtype: Any) -> Any:
    if dtype == np.uint8:
        return np.uint8
    return np.float32 if jnp.issubdtype(dtype, jnp.floating) else np.int32


def _without_bytes(leaf: jax.Array) -> jax.Array:
    return leaf.astype(jnp.int32) if leaf.dtype == np.uint8 else leaf
