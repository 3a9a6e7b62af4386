"""A running `paramux-worker serve`, and a client written from the protocol's specification."""

import concurrent.futures
import http.client
import json
import re
import select
import struct
import threading

import numpy as np
from harness import LIMIT, command, last_words

DATATYPES = {"BOOL": "?", "FP16": "<f2", "FP32": "<f4", "FP64": "<f8"}
DATATYPES |= {f"INT{8 * n}": f"<i{n}" for n in (1, 2, 4, 8)}
DATATYPES |= {f"UINT{8 * n}": f"<u{n}" for n in (1, 2, 4, 8)}
JSON_SIZE = "Inference-Header-Content-Length"


def datatype(values):
    return next((name for name, it in DATATYPES.items() if values.dtype == it), "BYTES")


def _packed(values):
    if datatype(values) != "BYTES":
        return values.tobytes()
    texts = [str(it).encode() for it in values.flat]
    return b"".join(struct.pack("<I", len(it)) + it for it in texts)


def request_of(columns, binary=False, **more):
    """The body and the headers for a dict of arrays."""
    inputs, tail = [], b""
    for name, given in columns.items():
        values = np.asarray(given)
        inputs.append({"name": name, "shape": values.shape, "datatype": datatype(values)})
        if binary:
            tail += (data := _packed(values))
            inputs[-1]["parameters"] = {"binary_data_size": len(data)}
        else:
            inputs[-1]["data"] = [None if it != it else it for it in values.ravel().tolist()]
    head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": binary}, **more})
    return head.encode() + tail, {JSON_SIZE: str(len(head))} if binary else {}


def _unpacked(output, data):
    if output["datatype"] != "BYTES":
        return np.frombuffer(data, DATATYPES[output["datatype"]])
    texts = []
    while data:
        end = 4 + struct.unpack_from("<I", data)[0]
        texts.append(data[4:end].decode())
        data = data[end:]
    return np.array(texts)


def reply_of(headers, body):
    """The version, and the outputs by name."""
    at = int(headers.get(JSON_SIZE, len(body)))
    reply, outputs = json.loads(body[:at]), {}
    for it in reply["outputs"]:
        size = it.get("parameters", {}).get("binary_data_size", 0)
        values = np.array(it["data"]) if "data" in it else _unpacked(it, body[at : at + size])
        outputs[it["name"]] = values.reshape(it["shape"])
        at += size
    assert at == len(body)
    return int(reply["model_version"]), outputs


class Client:
    """One connection."""

    def __init__(self, address):
        self.connection = http.client.HTTPConnection(address, timeout=LIMIT)

    def ask(self, path, body=None, headers=()):
        self.connection.request("GET" if body is None else "POST", path, body, dict(headers))
        reply = self.connection.getresponse()
        return reply.status, reply.headers, reply.read()

    def get(self, path):
        status, _, body = self.ask(path)
        assert status == 200, body
        return json.loads(body)

    def infer(self, columns, binary=False, **more):
        status, headers, body = self.ask("/v2/models/m/infer", *request_of(columns, binary, **more))
        assert status == 200, body
        return reply_of(headers, body)

    def predict(self, columns, binary=False):
        return self.infer(columns, binary)[1]["prediction"]

    def refusal(self, body, headers=(), status=400, path="/v2/models/m/infer"):
        found, _, text = self.ask(path, body, headers)
        assert found == status, text
        return json.loads(text)["error"]

    def metrics(self):
        lines = self.ask("/metrics")[2].decode().splitlines()
        return {it.split()[0]: float(it.split()[1]) for it in lines if not it.startswith("#")}

    def version(self):
        return int(self.get("/v2/models/m")["versions"][0])


class Served(Client):
    """Serves a run as the model m, on a free loopback port."""

    def __init__(self, start, source="run", *args):
        flags = ["--from", source, "--name", "m", "--listen", "127.0.0.1:0"]
        self.process = start(command("serve", *flags, *args))
        assert select.select([self.process.stdout], [], [], LIMIT)[0]
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        self.address = re.fullmatch(r"listening on http://(\S+)\n", line)[1]
        super().__init__(self.address)

    def stop(self):
        """Returns its log."""
        self.process.terminate()
        return last_words(self.process, 0)


class Load:
    """Clients that repeat a request while this is entered. Any failure is raised at the exit.

    `answers` has, for each version, the distinct predictions that were given under its name."""

    def __init__(self, address, columns, n_clients=3):
        self.address, self.request, self.n_clients = address, request_of(columns, True), n_clients
        self.answers, self.n_replies, self.over = {}, 0, threading.Event()

    def _ask(self):
        client, count = Client(self.address), 0
        while not self.over.is_set():
            status, headers, body = client.ask("/v2/models/m/infer", *self.request)
            assert status == 200, body
            version, outputs = reply_of(headers, body)
            self.answers.setdefault(version, set()).add(outputs["prediction"].tobytes())
            count += 1
        return count

    def has_seen(self, version):
        for it in self.clients:
            assert not it.done(), it.result()
        return version in self.answers

    def check(self, version, wanted):
        """One answer under this name, and the right one."""
        (answer,) = self.answers[version]
        np.testing.assert_allclose(np.frombuffer(answer), np.ravel(wanted), rtol=1e-8, atol=1e-9)

    def __enter__(self):
        self.pool = concurrent.futures.ThreadPoolExecutor(self.n_clients)
        self.clients = [self.pool.submit(self._ask) for _ in range(self.n_clients)]
        return self

    def __exit__(self, *_):
        self.over.set()
        self.n_replies = sum(it.result() for it in self.clients)
        self.pool.shutdown()
