"""Flags from dataclasses, through tyro."""

import ast
from collections.abc import Sequence
from typing import Annotated, Any

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from canter.errors import CanterError

EnvArguments = Annotated[
    tuple[str, ...], tyro.conf.UseAppendAction, tyro.conf.arg(metavar="KEY=VALUE")
]


def parse[Flags](kind: type[Flags], arguments: Sequence[str], usage: str, **more: Any) -> Flags:
    """Exits with status 2 on a usage error, and with 0 after `--help`."""
    registry = ConstructorRegistry()
    registry.primitive_rule(_rule)
    return tyro.cli(
        kind,
        args=arguments,
        prog=usage,
        registry=registry,
        config=(tyro.conf.OmitArgPrefixes,),
        **more,
    )


def parse_known[Flags](
    kind: type[Flags], arguments: Sequence[str], usage: str
) -> tuple[Flags, list[str]]:
    """Also the arguments that are not its own."""
    parsed: Any = parse(kind, arguments, usage, return_unknown_args=True)
    return parsed


def names(arguments: Sequence[str]) -> list[str]:
    """Of the flags that were typed."""
    return [word.partition("=")[0][2:].replace("-", "_") for word in arguments if word[:2] == "--"]


def env_arguments(pairs: Sequence[str]) -> dict[str, Any]:
    """KEY=VALUE pairs. A value is a Python literal, true, false, or else text."""
    arguments = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not (key and equals):
            raise CanterError(f"--env-arg takes KEY=VALUE, such as gravity=9.8, not {pair!r}.")
        try:
            arguments[key] = ast.literal_eval(text.title() if text in ("true", "false") else text)
        except ValueError, SyntaxError:
            arguments[key] = text
    return arguments


def _rule(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec[Any] | None:
    if info.type is int:
        return _spec("INT", _whole, int)
    if info.type is type(None):
        return _spec("none", _none, type(None))
    if info.type is Any:
        return _spec("NAME", str, object)
    return None


def _spec(metavar: str, read: Any, kind: type) -> PrimitiveConstructorSpec[Any]:
    return PrimitiveConstructorSpec(
        nargs=1,
        metavar=metavar,
        instance_from_str=lambda texts: read(texts[0]),
        is_instance=lambda value: isinstance(value, kind),
        str_from_instance=lambda value: [str(value)],
    )


def _whole(text: str) -> int:
    """100000, 100_000 or 1e5."""
    number = int(text) if text.isdecimal() else float(text)
    if not float(number).is_integer():
        raise ValueError(f"{text} is not a whole number")
    return int(number)


def _none(text: str) -> None:
    if text.lower() != "none":
        raise ValueError(f"{text} is not none")
