"""Stands on the way to one port of a loopback server, as a router would. It knows ZMTP's frames."""

import contextlib
import socket
import struct
import threading

HOST = "127.0.0.2"  # the same ports are free here, and a client keeps to the host that it was given
GREETING_BYTES, LONG, COMMAND = 64, 2, 4


class Relay:
    """`change(direction, body)` gives the frames to pass on in the place of a message's frame.
    `frames` and `commands` hold those that came, by direction: "up" is towards the server."""

    def __init__(self, port, change=lambda direction, body: [body]):
        self.port, self.change, self.sockets = port, change, []
        self.frames, self.commands = {"up": [], "down": []}, {"up": [], "down": []}
        self.listener = socket.create_server((HOST, port))
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self.listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self.port))
                self.sockets += [client, server]
                for way in [("up", client, server), ("down", server, client)]:
                    way[2].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self.carry, args=way, daemon=True).start()

    def carry(self, direction, source, sink):
        with contextlib.suppress(OSError, struct.error), source.makefile("rb") as stream:
            for _ in range(GREETING_BYTES):  # each side waits for a part of the other's
                sink.sendall(stream.read(1))
            while True:
                (flags,) = struct.unpack("B", stream.read(1))
                body = stream.read(int.from_bytes(stream.read(8 if flags & LONG else 1), "big"))
                (self.commands if flags & COMMAND else self.frames)[direction].append(body)
                for frame in [body] if flags & COMMAND else self.change(direction, body):
                    sink.sendall(struct.pack(">BQ", flags | LONG, len(frame)) + frame)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def seen(self):
        kinds = [self.frames, self.commands]
        return b"".join(body for kind in kinds for way in kind.values() for body in way)

    def close(self):
        for each in [self.listener, *self.sockets]:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
