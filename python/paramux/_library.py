"""libparamux through ctypes, which releases the GIL for every call."""

from __future__ import annotations

import contextlib
import ctypes
import os
import pathlib
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from ctypes import c_char_p, c_double, c_float, c_int, c_size_t, c_uint, c_uint32, c_void_p
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")
Path = str | os.PathLike[str]
Option = Path | float | None

NOT_YET = 1


class Error(Exception):
    """Any failure of paramux."""


class InputError(Error, ValueError):
    """A bad argument, option, file or row of data."""


class Unreachable(Error, ConnectionError):
    """A server or a client of the group is gone or silent, or refuses the key."""


def _find() -> str:
    name = "libparamux.so.1"
    # An editable install has the sources in one of the package's folders, and this in another.
    bundled = [pathlib.Path(folder, name) for folder in sys.modules["paramux"].__path__]
    path = os.environ.get("PARAMUX_LIBRARY") or str(next(filter(os.path.exists, bundled), name))
    return os.path.abspath(path) if os.sep in path else path


def _load(path: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        advice = "Install what it lacks, or name a built library in PARAMUX_LIBRARY."
        raise ImportError(f"cannot load {path}: {error}\n  {advice}") from None


def _declare(library: ctypes.CDLL) -> ctypes.CDLL:
    at = c_void_p
    push, pull = [c_size_t, at, at, c_float, c_double], [c_size_t, at, at, c_uint]
    signatures: dict[str, list[Any]] = {  # the result, then the arguments
        "version": [c_char_p],
        "last_error": [c_char_p],
        "host_start": [c_int, c_char_p, at],
        "host_endpoint": [c_char_p, at],
        "host_activity": [None, at, at, at],
        "host_stop": [None, at],
        "connect": [c_int, c_char_p, c_char_p, at],
        "disconnect": [c_int, at],
        "connection_check": [c_int, at],
        "connection_abort": [None, at],
        "embedding_open": [c_int, at, c_char_p, c_uint32, c_char_p, at],
        "embedding_dim": [c_uint32, at],
        "embedding_drop": [c_int, at],
        "embedding_pull": [c_int, at, *pull, at],
        "embedding_push_pull": [c_int, at, *push, *pull, at],
        "embedding_set": [c_int, at, c_size_t, at, at, at],
        "embedding_count": [c_int, at, at],
        "embedding_scan": [c_int, at, at, c_size_t, at, at, at],
        "embedding_save": [c_int, at, c_char_p],
        "embedding_load": [c_int, at, c_char_p],
        "unique": [c_int, c_size_t, at, at, at, at],
        "unique_sum": [c_int, c_size_t, at, c_uint32, at, c_size_t, at],
        "call_wait": [c_int, at, c_int],
        "call_free": [None, at],
        "predictor_open": [c_int, c_char_p, c_char_p, at],
        "predictor_close": [None, at],
        "predictor_outputs": [c_uint32, at],
        "predictor_class": [c_char_p, at, c_uint32],
        "predictor_label": [c_char_p, at, c_uint32],
        "predictor_give_vectors": [c_int, at, c_char_p],
        "predictor_run_arrow": [c_int, at, at, at, at],
        "predictor_run_row": [c_int, at, c_size_t, c_char_p, c_char_p, c_char_p, at],
        "predictor_run": [c_int, at, c_char_p, c_size_t, at, at],
    }
    for name, (result, *arguments) in signatures.items():
        function = getattr(library, f"px_{name}")
        function.restype, function.argtypes = result, arguments
    return library


library_path = _find()
lib = _declare(_load(library_path))


def failure(code: int) -> Error | None:
    """What a call on this thread has just returned, as an exception."""
    kind = {2: InputError, 3: Unreachable}.get(code, Error)
    return kind(lib.px_last_error().decode(errors="replace")) if code else None


def check(code: int) -> None:
    if error := failure(code):
        raise error


def encode(text: Path) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise InputError(f"{text!r} contains a zero byte")
    return encoded


def words(options: Mapping[str, Option]) -> bytes:
    """The library's option string. Options that are None are left out."""
    given = {name: str(value) for name, value in options.items() if value is not None}
    escaped = {name: re.sub(r"[\s\\]", r"\\\g<0>", value) for name, value in given.items()}
    return encode(" ".join(f"{name}={value}" for name, value in escaped.items()))


def patiently(work: Callable[[], T]) -> T:
    """Runs a call that may block for long on another thread, so that Ctrl-C ends the wait."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=run, name="paramux", daemon=True).start()
    except RuntimeError:  # no thread starts while the interpreter exits
        return work()
    return outcome.result()


def is_crashing() -> bool:
    """Whether the interpreter is exiting for an exception that nothing caught."""
    exiting = not threading.main_thread().is_alive()
    return exiting and hasattr(sys, "last_value") and not hasattr(sys, "ps1")


class Handle:
    """An object of the library, for one thread at a time and for the process that made it."""

    def __init__(self, what: str) -> None:
        self.what = what
        self.pointer = c_void_p()
        self.lock = threading.RLock()
        self._owner = os.getpid()

    @property
    def inherited(self) -> bool:
        return os.getpid() != self._owner

    def own_lock(self) -> threading.RLock:
        if self.inherited:  # a thread of the parent may have held it
            raise InputError(f"this {self.what} was made before a fork; make another in the child")
        return self.lock

    def open_pointer(self) -> c_void_p:
        """Under the lock."""
        if not self.pointer:
            raise InputError(f"this {self.what} is closed")
        return self.pointer

    @contextlib.contextmanager
    def use(self) -> Iterator[c_void_p]:
        with self.own_lock():
            yield self.open_pointer()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a paramux {self.what} cannot be pickled or copied; save its tables")
