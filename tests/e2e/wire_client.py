"""A client that follows "A minimal client" in docs/protocol.md, and nothing else."""

import pathlib
import secrets
import struct

import msgpack
import zmq


class WireClient:
    def __init__(self, endpoint, key_file, encrypted=False, timeout_ms=60000):
        secret = pathlib.Path(key_file).read_bytes().strip()
        public = zmq.curve_public(secret)
        self.socket = zmq.Context.instance().socket(zmq.DEALER)
        self.socket.rcvtimeo, self.socket.linger = timeout_ms, 0
        if encrypted:
            self.socket.curve_secretkey = secret
            self.socket.curve_publickey = self.socket.curve_serverkey = public
        else:
            self.socket.plain_username, self.socket.plain_password = b"paramux", public
        self.socket.connect(endpoint)
        self.session, self.seq, self.step = {}, 0, 0
        job = {"job": secrets.randbits(64), "workers": 1, "end_partition": 1024}
        hello, _ = self.call("hello", version=3, oldest_version=3, timeout_ms=timeout_ms, **job)
        self.session = {"server": hello["server"], "client": hello["client"]}

    def call(self, kind, *frames, **header):
        self.socket.send_multipart(
            [msgpack.packb({"type": kind, **self.session, **header}), *frames]
        )
        first, *frames = self.socket.recv_multipart()
        reply = msgpack.unpackb(first)
        if reply["type"] == "error":
            raise RuntimeError(reply["text"])
        return reply, frames

    def open(self, handle, name="", **spec):
        """Returns the table's width."""
        return self.call("open", handle=handle, name=name, table=spec)[0]["table"]["width"]

    def operate(self, kind, op, keys, *frames, **header):
        self.seq += 1
        header.update(seq=self.seq, ack=self.seq, last=True, ops=[{**op, "rows": len(keys)}])
        return self.call(kind, struct.pack(f"<{len(keys)}Q", *keys), *frames, **header)[1]

    def pull(self, table, keys):
        (frame,) = self.operate("request", {"op": "pull", "table": table}, keys)
        return list(struct.unpack(f"<{len(frame) // 4}f", frame))

    def push(self, table, keys, gradients, rate):
        op = {"op": "push", "table": table, "rate": rate}
        frame = struct.pack(f"<{len(gradients)}f", *gradients)
        self.operate("step", op, keys, frame, step=self.step, weight=1.0)
        self.step += 1

    def close(self):
        self.call("bye")
        self.socket.close()
