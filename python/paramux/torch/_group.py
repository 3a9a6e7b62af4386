"""Makes the ranks of torch.distributed one group of clients."""

from __future__ import annotations

import functools
import os
import secrets
import socket
from typing import TypeVar, cast

import torch.distributed as dist

from paramux._client import Client, Servers
from paramux._library import Error, InputError, Option
from paramux._server import Server

T = TypeVar("T")

LINGER_SECONDS = 600  # as long as a client waits for a live peer, with the default time-out

_servers: list[Server] = []  # other ranks may need them until this process exits


def is_distributed() -> bool:
    return bool(dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1)


def gather(value: T) -> list[T]:
    """Every rank's value."""
    values: list[object] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return cast("list[T]", values)


def _address_towards(host: str) -> str:
    """Connecting a datagram socket only looks the route up."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            probe.connect((host, 9))
        except OSError as error:
            raise Error(f"no IPv4 route to {host}: {error}\n  Set PARAMUX_ADDRESS.") from None
        return str(probe.getsockname()[0])


def _own_address() -> tuple[str, int]:
    """Where the other ranks reach this one, and how many ranks share its host."""
    named = os.environ.get("PARAMUX_ADDRESS")
    mine = named or _address_towards(os.environ.get("MASTER_ADDR", "127.0.0.1"))
    found = gather(mine)
    if len(set(found)) == 1:
        return named or "127.0.0.1", len(found)
    # The master's name often resolves to loopback on its own host.
    far = [address for address in found if not address.startswith("127.")]
    if far and not named and mine not in far:
        return _address_towards(far[0]), found.count(mine)
    return mine, found.count(mine)


def connect(servers: Servers = None, *, asynchronous: bool = False, **options: Option) -> Client:
    """A client for the `servers` of the modules. It takes the options of `paramux.Client`.

    Under torch.distributed every rank calls it, and they become one group. With no servers named,
    each rank then starts one, and a table is spread over them all.
    """
    if not is_distributed():
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            raise InputError(
                "this is one of several ranks, and each would get a table of its own\n"
                "  Call torch.distributed.init_process_group() before making the model."
            )
        return Client(servers, **options)  # type: ignore[arg-type]
    group, key = gather((secrets.token_hex(8), secrets.token_hex(32)))[0]
    if servers is None:
        address, neighbours = _own_address()
        threads = options.pop("threads", None) or max(len(os.sched_getaffinity(0)) // neighbours, 1)
        if options.get("key") is None and options.get("key_file") is None:
            options["key"] = key
        shared = {name: options.get(name) for name in ("key", "key_file", "encrypt")}
        server = Server(f"tcp://{address}:0", linger=LINGER_SECONDS, threads=threads, **shared)
        _servers.append(server)
        servers = gather(server.endpoint)
    rank, size = dist.get_rank(), dist.get_world_size()
    client = Client(
        servers, group=group, rank=rank, clients=size, asynchronous=asynchronous, **options
    )
    gather(None)  # no rank leaves before all have joined
    return client


@functools.cache
def _shared(servers: str | None, *_setting: object) -> Client:
    return connect(servers)


def shared_client(servers: str | None) -> Client:
    """The client of all modules of this process that name these servers."""
    client = _shared(servers, os.getpid(), is_distributed())
    if client._session.lost:
        _shared.cache_clear()
        return shared_client(servers)
    return client
