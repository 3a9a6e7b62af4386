"""Clients and their tables, with NumPy arrays."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from ctypes import byref, c_size_t, c_uint64, c_void_p

import numpy as np
from numpy.typing import ArrayLike, NDArray

from paramux._library import (
    InputError,
    Option,
    Path,
    check,
    encode,
    is_crashing,
    lib,
    patiently,
    words,
)
from paramux._session import Session, Ticket

Keys = NDArray[np.int64]
Rows = NDArray[np.float32]
Servers = str | Sequence[str] | None

SCAN_PAGE_BYTES = 4 << 20


def comma_list(servers: Servers) -> str | None:
    return servers if servers is None or isinstance(servers, str) else ",".join(servers)


class Client:
    """A connection to `servers`, or with none to a private server in this process.

    `clients` of them that give the same `group`, each with its `rank`, share their tables and push
    in step, unless `asynchronous`. The options are `key_file`, `key`, `encrypt`, `timeout` and
    `threads`. Threads may share a client, and take turns.
    """

    def __init__(
        self,
        servers: Servers = None,
        *,
        group: str | None = None,
        rank: int = 0,
        clients: int = 1,
        asynchronous: bool = False,
        **options: Option,
    ) -> None:
        self.rank, self.clients = rank, clients
        session = self._session = Session()
        weakref.finalize(self, lambda: session.close(abort=is_crashing()))
        listed = comma_list(servers)
        endpoints = None if listed is None else encode(listed)
        place = {"group": group, "rank": rank, "clients": clients, "async": asynchronous}
        given = words({**place, **options})
        patiently(lambda: check(lib.px_connect(endpoints, given, byref(self._session.pointer))))

    def table(self, dim: int | None = None, *, name: str | None = None, **options: Option) -> Table:
        """Opens a table of rows of `dim` floats.

        One with a `name` stays on the servers until it is dropped; without `dim` it is taken as it
        is. The options are `optimizer`, `init`, `seed`, `l1`, `l2`, `beta1`, `beta2`, `epsilon`,
        `initial_accumulator`, `max_rows`, `ttl` and `allow_incomplete`. A table of which a
        restarted server has lost rows can only be loaded or dropped.
        """
        if (dim is None and name is None) or (dim is not None and not 0 < dim < 2**32):
            raise InputError(f"dim must be from 1 to 65536, not {dim}")
        width = operator.index(dim or 0)
        known_as, given = None if name is None else encode(name), words(options)

        def open_table() -> Table:
            with self._session.use() as connection:
                while self._session.forgotten_tables:
                    check(lib.px_embedding_drop(byref(self._session.forgotten_tables.pop())))
                pointer = c_void_p()
                check(lib.px_embedding_open(connection, known_as, width, given, byref(pointer)))
                return Table(self, pointer, name)

        return patiently(open_table)

    def close(self) -> None:
        """Waits for the calls in flight, and leaves. Unnamed tables go with the last client."""
        self._session.close(abort=False)

    def __enter__(self) -> Client:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._session.close(abort=kind is not None)


def _keys(keys: ArrayLike) -> Keys:
    array = np.asarray(keys)
    if array.size and array.dtype.kind not in "iu":
        raise InputError(f"keys must be integers that fit int64 or uint64, not {array.dtype}")
    return np.asarray(array, np.int64, order="C")


def unique(keys: ArrayLike) -> tuple[Keys, Keys]:
    """The distinct keys, unsorted, and each key's place among them."""
    keys = _keys(keys)
    distinct, places, count = np.empty(keys.size, np.int64), np.empty_like(keys), c_size_t()
    check(lib.px_unique(keys.size, keys.ctypes, distinct.ctypes, places.ctypes, byref(count)))
    return distinct[: count.value], places


class Table:
    """Rows of float32 under 64-bit keys, from `Client.table`.

    Keys have any shape and may repeat; rows and gradients have that shape and then `dim`. Calls in
    flight take effect in any order, except that pushes keep theirs.
    """

    def __init__(self, client: Client, pointer: c_void_p, name: str | None) -> None:
        self.client, self.name = client, name
        self.dim: int = lib.px_embedding_dim(pointer)
        self._session, self._pointer = client._session, pointer
        if name is None and client.clients == 1:  # nothing else can reach it
            weakref.finalize(self, self._session.forgotten_tables.append, pointer)

    def __repr__(self) -> str:
        return f"<paramux.Table dim={self.dim} name={self.name!r}>"

    def _values(self, keys: Keys, values: ArrayLike, what: str) -> Rows:
        array, wanted = np.asarray(values, np.float32, order="C"), (*keys.shape, self.dim)
        if array.shape != wanted:
            raise InputError(f"the {what} have the shape {array.shape}, but the keys need {wanted}")
        return array

    def start_pull(self, keys: ArrayLike, *, zeros: bool = False) -> Ticket[Rows]:
        """As `pull`, without waiting."""
        keys = _keys(keys)
        rows = np.empty((*keys.shape, self.dim), np.float32)
        pull = keys.size, keys.ctypes.data, rows.ctypes.data, bool(zeros)
        return self._session.start(rows, lib.px_embedding_pull, self._pointer, *pull)

    def start_push_pull(
        self,
        keys: ArrayLike,
        gradients: ArrayLike,
        next_keys: ArrayLike,
        *,
        lr: float,
        weight: float = 1,
        zeros: bool = False,
    ) -> Ticket[Rows]:
        """As `push_pull`, without waiting."""
        keys, next_keys = _keys(keys), _keys(next_keys)
        gradients = self._values(keys, gradients, "gradients")
        rows = np.empty((*next_keys.shape, self.dim), np.float32)
        push = keys.size, keys.ctypes.data, gradients.ctypes.data, float(lr), float(weight)
        pull = next_keys.size, next_keys.ctypes.data, rows.ctypes.data, bool(zeros)
        return self._session.start(rows, lib.px_embedding_push_pull, self._pointer, *push, *pull)

    def start_push(
        self, keys: ArrayLike, gradients: ArrayLike, *, lr: float, weight: float = 1
    ) -> Ticket[Rows]:
        """As `push`, without waiting. The ticket's result has no rows."""
        return self.start_push_pull(keys, gradients, (), lr=lr, weight=weight)

    def pull(self, keys: ArrayLike, *, zeros: bool = False) -> Rows:
        """Creates no rows. An unknown key reads as the row it would start from, or as `zeros`."""
        return self.start_pull(keys, zeros=zeros).wait()

    def push(self, keys: ArrayLike, gradients: ArrayLike, *, lr: float, weight: float = 1) -> None:
        """One step of the optimizer, on the group's summed gradients over its summed weights."""
        self.start_push(keys, gradients, lr=lr, weight=weight).wait()

    def push_pull(
        self,
        keys: ArrayLike,
        gradients: ArrayLike,
        next_keys: ArrayLike,
        *,
        lr: float,
        weight: float = 1,
        zeros: bool = False,
    ) -> Rows:
        """A push, and a pull that sees its result, in one round trip."""
        ticket = self.start_push_pull(keys, gradients, next_keys, lr=lr, weight=weight, zeros=zeros)
        return ticket.wait()

    def set(self, keys: ArrayLike, rows: ArrayLike) -> None:
        """Creates or overwrites rows. The optimizer's state stays."""
        keys = _keys(keys)
        rows = self._values(keys, rows, "rows")
        arrays = keys.size, keys.ctypes.data, rows.ctypes.data
        self._session.start(None, lib.px_embedding_set, self._pointer, *arrays).wait()

    def _run(self, function: Callable[..., int], *arguments: object) -> None:
        def work() -> None:
            with self._session.use():
                check(function(*arguments))

        patiently(work)

    def count(self) -> int:
        """The rows that the servers hold."""
        count = c_uint64()
        self._run(lib.px_embedding_count, self._pointer, byref(count))
        return count.value

    def scan(self) -> Iterator[tuple[Keys, Rows]]:
        """All keys and their rows, a page at a time, in no useful order."""
        capacity = SCAN_PAGE_BYTES // (8 + 4 * self.dim)
        keys, rows = np.empty(capacity, np.int64), np.empty((capacity, self.dim), np.float32)
        cursor, count = c_uint64(), c_size_t()
        page = capacity, keys.ctypes, rows.ctypes, byref(count)
        while True:
            self._run(lib.px_embedding_scan, self._pointer, byref(cursor), *page)
            if count.value:
                yield keys[: count.value].copy(), rows[: count.value].copy()
            if not cursor.value:
                return

    def save(self, folder: Path) -> None:
        """Replaces what was saved in the folder with the rows and the optimizer's state.

        Saves to one folder take turns. One that holds a table of another name is refused. If
        this table has a name and does not descend from the earlier save, that is kept as
        `checkpoints/step-N.replaced`.
        """
        self._run(lib.px_embedding_save, self._pointer, encode(folder))

    def load(self, folder: Path) -> None:
        """Replaces all rows with a saved table's, or with the ids of a training run."""
        self._run(lib.px_embedding_load, self._pointer, encode(folder))

    def drop(self) -> None:
        """Removes the table from the servers."""
        self._run(lib.px_embedding_drop, byref(self._pointer))
