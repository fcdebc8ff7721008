"""The far end of a host: it holds one object, and answers calls of its methods."""

import contextlib
import os
import pickle
import pkgutil
import traceback
from typing import Any, NamedTuple

import cloudpickle

import canter
from canter.errors import CanterError
from canter.remote.code import Code
from canter.remote.host import dumps


class Raised(NamedTuple):
    """An answer that is an exception."""

    pickled: bytes | None
    text: str  # with its traceback
    is_exit: bool


class Servant:
    is_elsewhere = False
    """Whether this process exists to serve another."""

    def __init__(self) -> None:
        self._object: Any = None

    def call(self, method: str, args: tuple[Any, ...]) -> Any:
        try:
            return getattr(self if method == "boot" else self._object, method)(*args)
        except BaseException as error:
            return _raised(error)

    def answer(self, message: bytes) -> bytes:
        try:
            answer = self.call(*pickle.loads(message))
            return dumps(answer, is_plain=answer is None)
        except Exception as error:
            return pickle.dumps(_raised(error))

    def boot(self, kind: str, version: str, code: Code | None, variables: dict[str, str]) -> None:
        """`kind` names the object's class, which is imported after the variables are set."""
        if version != canter.__version__:
            raise CanterError(
                f"A node has Canter {canter.__version__}, but this program has {version}. Install "
                "the same version on every node."
            )
        if code is not None:
            Servant.is_elsewhere = True
            os.environ.update(variables)
            code.install()
        self._object = pkgutil.resolve_name(kind)()


def refuse_unguarded_script() -> None:
    """A worker that imports a script, for the env in it, would also start the script's run."""
    is_importing = any(frame.name == "<module>" for frame in traceback.extract_stack()[1:])
    if Servant.is_elsewhere and is_importing:
        raise CanterError(
            "A worker imported your script to get at its env, and the script started another run. "
            'Put its training under `if __name__ == "__main__":`.'
        )


def _raised(error: BaseException) -> Raised:
    pickled = None
    with contextlib.suppress(Exception):  # the text then has to do
        pickled = cloudpickle.dumps(error)
    text = "".join(traceback.format_exception(error)).rstrip()
    return Raised(pickled, text, not isinstance(error, Exception))
