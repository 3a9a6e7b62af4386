"""Pulls and pushes rows of 16 floats in Redis, with Adagrad on the client.

Usage: redis_rows.py TABLE_ROWS. A value is a row and its sums of squares. A push and the next pull
are one pipeline. Commands and replies are NumPy records of fixed width, so the client spends next
to nothing on the protocol.
"""

import socket
import subprocess
import sys
import tempfile
import time

import numpy as np
import stopwatch

WIDTH, ROWS, ROUNDS, RATE = 16, 10_000, 45, 0.01
KEY = [("key_head", "S4"), ("key", "<u8"), ("key_end", "S2")]
VALUE = [("value_head", "S6"), ("value", "<f4", (2, WIDTH)), ("value_end", "S2")]
FRAMING = {
    "key_head": b"$8\r\n",
    "value_head": b"$128\r\n",
    "key_end": b"\r\n",
    "value_end": b"\r\n",
}
OK, LIST_HEAD = b"+OK\r\n", b"*%d\r\n" % ROWS


class Command:
    """An MGET or an MSET of ROWS keys, whose `items` are filled in place."""

    def __init__(self, name, fields):
        head = b"*%d\r\n$4\r\n%s\r\n" % (1 + ROWS * len(fields) // len(KEY), name)
        self.bytes = bytearray(head + bytes(ROWS * np.dtype(fields).itemsize))
        self.items = np.frombuffer(self.bytes, fields, offset=len(head))
        for field in FRAMING.keys() & self.items.dtype.names:
            self.items[field] = FRAMING[field]


def measure(link, table_rows):
    pull, push = Command(b"MGET", KEY), Command(b"MSET", KEY + VALUE)
    reply = bytearray(len(OK + LIST_HEAD) + ROWS * np.dtype(VALUE).itemsize)
    pulled = np.frombuffer(reply, VALUE, offset=len(OK + LIST_HEAD))["value"]
    for first in range(0, table_rows, ROWS):
        push.items["key"] = np.arange(first, first + ROWS)
        link.sendall(push.bytes)
        assert link.recv(len(OK), socket.MSG_WAITALL) == OK
    dice = np.random.default_rng(0)
    gradients = dice.normal(size=(ROWS, WIDTH)).astype(np.float32)

    def exchange(keys):
        pull.items["key"] = keys
        link.sendall(push.bytes)
        link.sendall(pull.bytes)
        assert link.recv_into(reply, 0, socket.MSG_WAITALL) == len(reply)
        assert reply.startswith(OK + LIST_HEAD)
        squares = pulled[:, 1] + gradients * gradients
        push.items["key"] = keys
        push.items["value"][:, 0] = pulled[:, 0] - RATE * gradients / np.sqrt(squares)
        push.items["value"][:, 1] = squares

    return ROWS * stopwatch.rate_of(exchange, dice.integers(table_rows, size=(ROUNDS, ROWS)), 5)


def connect(port, server):
    while True:
        try:
            return socket.create_connection(("127.0.0.1", port))
        except ConnectionRefusedError:
            assert server.poll() is None, "redis-server did not start"
            time.sleep(0.05)


def main():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL) as server,
    ):
        try:
            with connect(port, server) as link:
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                stopwatch.report(figure=measure(link, int(sys.argv[1])))
        finally:
            server.kill()


if __name__ == "__main__":
    main()
