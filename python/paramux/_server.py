"""A server in this process."""

from __future__ import annotations

import time
import weakref
from ctypes import byref, c_uint32, c_uint64

from paramux._library import Handle, Option, check, is_crashing, lib, words

POLL_SECONDS = 0.01


def _await_clients(host: Handle, linger: float) -> None:
    clients, requests = c_uint32(), c_uint64()
    seen, deadline = -1, 0.0
    while True:
        lib.px_host_activity(host.pointer, byref(clients), byref(requests))
        if requests.value != seen:
            seen, deadline = requests.value, time.monotonic() + linger
        if not clients.value or time.monotonic() >= deadline:
            return
        time.sleep(POLL_SECONDS)


def _stop(host: Handle, linger: float) -> None:
    if host.inherited:
        return
    with host.lock:
        try:
            if host.pointer and not is_crashing():
                _await_clients(host, linger)
        finally:
            lib.px_host_stop(byref(host.pointer))


class Server:
    """A server that other processes can reach at `endpoint`, for as long as this object lives.

    Before it stops it waits for its clients to leave, until none has asked for anything for
    `linger` seconds. The options are `key_file`, `key`, `encrypt` and `threads`.
    """

    def __init__(
        self, listen: str = "tcp://127.0.0.1:0", *, linger: float = 0, **options: Option
    ) -> None:
        host = self._host = Handle("server")
        self._linger = linger
        weakref.finalize(self, _stop, host, linger)
        check(lib.px_host_start(words({"listen": listen, **options}), byref(host.pointer)))
        self.endpoint: str = lib.px_host_endpoint(host.pointer).decode()

    def close(self) -> None:
        """Stops the server. Its tables go with it."""
        _stop(self._host, self._linger)

    def __enter__(self) -> Server:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        _stop(self._host, 0 if kind else self._linger)
