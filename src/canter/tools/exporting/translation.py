"""A JAX function of one example as part of an ONNX graph with a free batch size.

The function is traced with fixed shapes, so its code needs no care for symbolic ones. What depends
on no input is worked out here, and what no output needs is left out.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from canter.tools.exporting import arithmetic, movement
from canter.tools.exporting.graph import Graph, Tensor, UnsupportedError, Value

# Primitives that only call a function, by the parameter that holds it.
_CALLS = {
    **dict.fromkeys(["jit", "checkpoint", "remat2"], "jaxpr"),
    **dict.fromkeys(["closed_call", "custom_jvp_call", "custom_vjp_call"], "call_jaxpr"),
}


def translate(
    graph: Graph, function: Callable[..., Sequence[Any]], inputs: Sequence[Value]
) -> list[Value]:
    """The values of `function(*inputs)`."""
    examples = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs]
    return _call(graph, jax.make_jaxpr(function)(*examples), inputs)


def _call(graph: Graph, function: Any, inputs: Sequence[Value]) -> list[Value]:
    jaxpr, constants = getattr(function, "jaxpr", function), getattr(function, "consts", [])
    values = dict(zip(jaxpr.invars, inputs, strict=True))
    values |= zip(jaxpr.constvars, constants, strict=True)

    def read(atom: Any) -> Value:
        if jax.numpy.issubdtype(atom.aval.dtype, jax.dtypes.prng_key):
            raise UnsupportedError("random numbers")
        value = atom.val if isinstance(atom, Literal) else values[atom]
        return value if isinstance(value, Tensor) else np.asarray(value, atom.aval.dtype)

    for equation in _needed(jaxpr):
        results = _apply(graph, equation, list(map(read, equation.invars)))
        for variable, result in zip(equation.outvars, results, strict=True):
            shape, dtype = variable.aval.shape, variable.aval.dtype
            # Runtimes treat empty arrays unevenly, so none is ever computed.
            values[variable] = np.zeros(shape, dtype) if 0 in shape else result
    return list(map(read, jaxpr.outvars))


def _needed(jaxpr: Any) -> list[Any]:
    wanted, equations = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if not wanted.isdisjoint(map(id, equation.outvars)):
            wanted.update(map(id, equation.invars))
            equations.append(equation)
    return equations[::-1]


def _apply(graph: Graph, equation: Any, inputs: list[Value]) -> list[Value]:
    name = equation.primitive.name
    if name in _CALLS:
        return _call(graph, equation.params[_CALLS[name]], inputs)
    if name not in movement.OF_CONSTANTS_TOO and not any(isinstance(x, Tensor) for x in inputs):
        return movement.evaluate(equation, inputs)
    if name not in _RULES:
        raise UnsupportedError(f"JAX's operation {name!r}")
    results = _RULES[name](graph, equation, *inputs)
    return results if isinstance(results, list) else [results]


def _scan(graph: Graph, equation: Any, *inputs: Value) -> list[Value]:
    """Unrolled, since many runtimes have no loops."""
    options = equation.params
    body = getattr(options["jaxpr"], "jaxpr", options["jaxpr"])

    def count_whole(outside: list[Any], inside: list[Any]) -> int:
        """Those that are no sequences. Versions of JAX record this in different ways."""
        return sum(x.aval.ndim == y.aval.ndim for x, y in zip(outside, inside, strict=True))

    carried = count_whole(equation.outvars, body.outvars)
    fixed = count_whole(equation.invars, body.invars) - carried
    carry = list(inputs[fixed : fixed + carried])
    sequences = [movement.unstack(graph, x, 0) for x in inputs[fixed + carried :]]
    order, outputs = -1 if options["reverse"] else 1, []
    for step in range(options["length"])[::order]:
        arguments = [*inputs[:fixed], *carry, *(x[step] for x in sequences)]
        results = _call(graph, options["jaxpr"], arguments)
        carry = results[:carried]
        outputs.append(results[carried:])
    return carry + [movement.stack(graph, x, 0) for x in zip(*outputs[::order], strict=True)]


def _branch(graph: Graph, equation: Any, which: Value, *inputs: Value) -> list[Value]:
    """Examples may differ in their branch, so all are computed."""
    results = [_call(graph, branch, inputs) for branch in equation.params["branches"]]
    which = graph.batched(which)
    return [arithmetic.select(graph, equation, which, *x) for x in zip(*results, strict=True)]


_RULES: dict[str, arithmetic.Rule] = {
    **arithmetic.RULES,
    **movement.RULES,
    "scan": _scan,
    "cond": _branch,
}
