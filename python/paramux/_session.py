"""A connection and its calls in flight."""

from __future__ import annotations

import collections
import threading
from collections.abc import Callable
from ctypes import byref, c_void_p
from typing import Generic, TypeVar

from paramux._library import NOT_YET, Error, Handle, check, failure, lib

T = TypeVar("T")

WAIT_SLICE_MS = 50  # between looks at Ctrl-C
MAX_IN_FLIGHT = 24  # below the library's 32, past which starting a call would block


class Ticket(Generic[T]):
    """A call in flight. It takes effect whether or not it is waited for."""

    def __init__(self, session: Session, result: T) -> None:
        self._session, self._result = session, result
        self._call = c_void_p()
        self._failure: Error | None = None

    def _poll(self, timeout_ms: int) -> None:
        with self._session.use() as connection:
            code = lib.px_call_wait(self._call, timeout_ms) if self._call else NOT_YET
            if code != NOT_YET:
                self._failure = failure(code)
                self._session.lost |= bool(code and lib.px_connection_check(connection))
                lib.px_call_free(byref(self._call))

    def done(self) -> bool:
        """Whether `wait` would end at once."""
        if self._call:
            self._poll(0)
        return not self._call

    def wait(self) -> T:
        """The call's result. After Ctrl-C it can be waited for again."""
        while self._call:
            self._poll(WAIT_SLICE_MS)
        if self._failure:
            raise self._failure
        return self._result


class Session(Handle):
    def __init__(self) -> None:
        super().__init__("client")
        self._flying: collections.deque[Ticket[object]] = collections.deque()  # keeps their arrays
        self._closing = threading.RLock()
        self.lost = False  # a call has found the servers gone
        self.forgotten_tables: list[c_void_p] = []

    def _retire(self, keep: int) -> None:
        while self._flying and (len(self._flying) > keep or not self._flying[0]._call):
            oldest = self._flying[0]
            try:
                if oldest._call:
                    oldest.wait()
            finally:
                if not oldest._call:
                    self._flying.popleft()

    def start(self, result: T, function: Callable[..., int], *arguments: object) -> Ticket[T]:
        """Calls a function whose last argument is a ticket. It fills in `result`."""
        ticket = Ticket(self, result)
        with self.use():
            self._retire(keep=MAX_IN_FLIGHT - 1)
            self._flying.append(ticket)  # type: ignore[arg-type]
            check(function(*arguments, byref(ticket._call)))
        return ticket

    def close(self, abort: bool) -> None:
        if self.inherited:
            return
        with self._closing:
            finished = False
            try:
                if self.pointer and not abort:
                    with self.use():
                        self._retire(keep=0)
                    finished = True
            finally:
                if not finished:  # this also ends the call of a thread that holds the lock
                    lib.px_connection_abort(self.pointer)
                with self.lock:
                    lib.px_disconnect(byref(self.pointer))
                    self._flying.clear()
