"""Scores a DeepFM in process beside onnxruntime, and over HTTP beside MLServer, and prints the
figures as Markdown. paramux gets raw columns, and the peers get them encoded. Every side's scores
are checked against those of onnxruntime."""

import argparse
import concurrent.futures
import contextlib
import dataclasses
import itertools
import json
import os
import pathlib
import socket
import statistics
import struct
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from typing import Any

from processes import start, watch  # first, as it puts tests/e2e on the path

# isort: split
import numpy as np
import pyarrow as pa
import serving_model
from compare import describe_machine
from harness import ROOT, command
from peers.stopwatch import CORES
from serving_model import BY_KEYS, BY_ROWS, COUNTS, RUN, Rows, session
from sides import PEERS, package_environment
from tables import short, table

SIZES, CONNECTIONS = (1, 500), (1, 32)
CALL_SECONDS, START_SECONDS = 0.15, 60
HTTP_TARGET = 10
# Each with its server's settings and its model's.
MLSERVERS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "MLServer": ({"parallel_workers": 0}, {}),
    "MLServer, batching": ({"parallel_workers": 0}, {"max_batch_size": 16, "max_batch_time": 1e-3}),
    "MLServer, workers": ({"parallel_workers": CORES}, {}),
}

Request = tuple[dict[str, str], bytes]  # headers and a body
Turns = dict[str, list[dict[str, float]]]  # by side
LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def median(turns: list[dict[str, float]], key: str) -> float:
    return statistics.median(turn[key] for turn in turns)


def is_ours(side: str) -> bool:
    return side.startswith("paramux")


def time_calls(call: Callable[[Any], object], inputs: list[Any]) -> dict[str, float]:
    time.sleep(0.1)  # the threads of the side before may still be spinning
    for it in inputs:
        call(it)
    times, deadline = [], time.perf_counter() + CALL_SECONDS
    for it in itertools.cycle(inputs):
        began = time.perf_counter()
        if began > deadline:
            break
        call(it)
        times.append(time.perf_counter() - began)
    return dict(zip(("p50_us", "p99_us"), np.percentile(times, [50, 99]) * 1e6, strict=True))


def measure_in_process(requests: list[Rows], threads: int, n_turns: int) -> Turns:
    import paramux  # main() has said where it is

    predict = paramux.Predictor(RUN, threads=threads).predict
    by_keys, by_rows = session(BY_KEYS, threads), session(BY_ROWS, threads)
    is_one = len(requests[0].raw) == 1
    forms: dict[str, tuple[Callable[[Any], object], Callable[[Rows], object]]] = {
        "paramux, dict": (
            predict,
            lambda it: it.raw.to_dict("records")[0] if is_one else it.raw.to_dict("list"),
        ),
        "paramux, Arrow": (predict, lambda it: pa.Table.from_pandas(it.raw)),
        "paramux, pandas": (predict, lambda it: it.raw),
        "paramux, text": (predict, lambda it: it.raw.to_csv(sep="\t", index=False).encode()),
        "onnxruntime, keys": (lambda it: by_keys.run(None, it), lambda it: it.by_keys),
        "onnxruntime, row numbers": (lambda it: by_rows.run(None, it), lambda it: it.by_rows),
    }
    turns: Turns = {side: [] for side in forms}
    inputs = {side: [form(it) for it in requests] for side, (_, form) in forms.items()}
    for side, (call, _) in forms.items():
        for rows, given in zip(requests, inputs[side], strict=True):
            rows.check(side, call(given))
    for _, side in itertools.product(range(n_turns), forms):
        turns[side].append(time_calls(forms[side][0], inputs[side]))
    return turns


def in_process_table(rows: Rows, n_turns: int) -> str:
    lines = []
    for size, threads in itertools.product(SIZES, sorted({1, CORES})):
        found = measure_in_process(rows.requests(size), threads, n_turns)
        peers = [median(turns, "p50_us") for side, turns in found.items() if not is_ours(side)]
        for side, turns in found.items():
            p50, p99 = median(turns, "p50_us"), median(turns, "p99_us")
            ratios = [f"{peer / p50:.2f}" if is_ours(side) else "" for peer in peers]
            lines.append([str(size), str(threads), side, f"{p50:,.0f}", f"{p99:,.0f}", *ratios])
    ratios = [f"Speed over onnxruntime's from {it}" for it in ("keys", "row numbers")]
    return table(["Rows", "Threads", "Side", "p50, µs", "p99, µs", *ratios], lines)


def as_json(inputs: list[dict[str, Any]]) -> bytes:
    return json.dumps({"inputs": inputs}, separators=(",", ":")).encode()


def raw_inputs(rows: Rows) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "shape": [len(column)],
            "datatype": "INT64" if name in COUNTS else "BYTES",
            "data": column.tolist(),
        }
        for name, column in rows.raw.items()
    ]


def raw_json(rows: Rows) -> Request:
    return {"Content-Type": "application/json"}, as_json(raw_inputs(rows))


def raw_binary(rows: Rows) -> Request:
    inputs, tensors = raw_inputs(rows), []
    for it in inputs:
        data = it.pop("data")
        if it["datatype"] == "BYTES":
            tensors.append(b"".join(struct.pack("<I", len(text)) + text.encode() for text in data))
        else:
            tensors.append(np.array(data, "<i8").tobytes())
        it["parameters"] = {"binary_data_size": len(tensors[-1])}
    head = as_json(inputs)
    return {"Inference-Header-Content-Length": str(len(head))}, head + b"".join(tensors)


def encoded_json(rows: Rows) -> Request:
    """For the faster of the two ONNX models. Numbers have the fewest digits that keep them."""
    inputs = [
        {
            "name": name,
            "shape": array.shape,
            "datatype": "FP32" if name == "numbers" else "INT64",
            "data": [json.loads(str(value)) for value in array.ravel()],
        }
        for name, array in rows.by_rows.items()
    ]
    return {"Content-Type": "application/json"}, as_json(inputs)


def launch(stack: contextlib.ExitStack, words: list[Any], **options: Any) -> Any:
    process = start(words, **options)

    def stop() -> None:
        if process.poll() is not None:
            print(f"{words[0]} had ended with status {process.returncode}", file=sys.stderr)
        process.terminate()
        print(process.communicate(timeout=START_SECONDS)[1] or "", end="", file=sys.stderr)

    stack.callback(stop)
    return process


def start_paramux(stack: contextlib.ExitStack) -> str:
    words = command("serve", "--from", RUN, "--name", "clicks", "--listen", "127.0.0.1:0")
    process = launch(stack, words)
    if not (line := process.stdout.readline()):
        raise RuntimeError(f"serve failed:\n{process.stderr.read()}")
    return line.strip().removeprefix("listening on http://")


def start_mlserver(stack: contextlib.ExitStack, side: str) -> str:
    """With no access log, metrics or compression."""
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        ports = {"http_port": one.getsockname()[1], "grpc_port": two.getsockname()[1]}
    server = {"host": "127.0.0.1", "debug": False, "metrics_endpoint": None, "gzip_enabled": False}
    model = {"name": "clicks", "implementation": "mlserver_onnx.OnnxModel"}
    model |= {"parameters": {"uri": os.path.abspath(BY_ROWS)}}
    folder = pathlib.Path(side)
    folder.mkdir()
    (folder / "settings.json").write_text(json.dumps(server | ports | MLSERVERS[side][0]))
    (folder / "model-settings.json").write_text(json.dumps(model | MLSERVERS[side][1]))
    log = stack.enter_context((folder / "log").open("w"))
    env = os.environ | {"PYTHONPATH": str(PEERS), "PYTHONDONTWRITEBYTECODE": "1"}
    words = [pathlib.Path(sys.executable).with_name("mlserver"), "start", "."]
    process = launch(stack, words, cwd=folder, env=env, stdout=log, stderr=log)
    address, deadline = f"127.0.0.1:{ports['http_port']}", time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            LOOPBACK.open(f"http://{address}/v2/models/clicks/ready", timeout=5).close()
            return address
        time.sleep(0.1)
    raise RuntimeError(f"{side} did not start:\n{(folder / 'log').read_text()[-3000:]}")


@dataclasses.dataclass
class Load:
    """The requests of one side."""

    side: str
    address: str
    rows: list[Rows]
    requests: list[Request]
    path = "/v2/models/clicks/infer"

    def check(self, index: int) -> None:
        headers, body = self.requests[index]
        asked = urllib.request.Request(f"http://{self.address}{self.path}", body, headers)
        with LOOPBACK.open(asked, timeout=START_SECONDS) as reply:
            self.rows[index].check(self.side, json.load(reply)["outputs"][0]["data"])

    def measure(self, connections: int, seconds: int) -> dict[str, float]:
        """wrk counts replies that are not a success. It would slow down if it read them, so the
        scores are checked right after it, with requests at once if it had several."""
        files = [pathlib.Path(f"request-{i}") for i in range(len(self.requests))]
        for file, (headers, body) in zip(files, self.requests, strict=True):
            fields = {"Host": self.address, "Content-Length": len(body), **headers}
            head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
            file.write_bytes(f"POST {self.path} HTTP/1.1\r\n{head}\r\n".encode() + body)
        words = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}", "--timeout", START_SECONDS]
        words += ["-s", ROOT / "tests/bench/wrk.lua", f"http://{self.address}", "--", *files]
        found: dict[str, float] = json.loads(watch(words)[0].splitlines()[-1])
        if found["refused"] or found["lost"] or not found["figure"]:
            raise RuntimeError(f"{self.side} failed requests: {found}")
        with concurrent.futures.ThreadPoolExecutor(connections) as pool:
            list(pool.map(self.check, range(len(self.requests))))
        return found


def http_lines(loads: list[Load], connections: int, args: argparse.Namespace) -> list[list[str]]:
    found: Turns = {load.side: [] for load in loads}
    # wrk does not count the requests in flight at the end, which a slow side must not suffer by.
    seconds = args.seconds * (3 if connections * len(loads[0].rows[0].raw) > 1000 else 1)
    for _, load in itertools.product(range(args.turns), loads):
        found[load.side].append(load.measure(connections, seconds))
    best = max(median(turns, "figure") for side, turns in found.items() if not is_ours(side))
    lines = []
    for side, turns in found.items():
        rate, rates = median(turns, "figure"), [turn["figure"] for turn in turns]
        verdict = f"{rate / best:.1f}, {'met' if rate >= HTTP_TARGET * best else 'missed'}"
        lines.append(
            [side, short(rate), f"{short(min(rates))} to {short(max(rates))}"]
            + [f"{median(turns, key):,.0f}" for key in ("p50_us", "p99_us")]
            + [verdict * is_ours(side)]
        )
    return lines


def http_table(rows: Rows, args: argparse.Namespace) -> str:
    lines = []
    with contextlib.ExitStack() as stack:
        ours = start_paramux(stack)
        sides = {"paramux, JSON": (ours, raw_json), "paramux, binary": (ours, raw_binary)}
        sides |= {side: (start_mlserver(stack, side), encoded_json) for side in MLSERVERS}
        for size in SIZES:
            parts = rows.requests(size)
            made = {form: [form(it) for it in parts] for form in {it for _, it in sides.values()}}
            loads = [Load(side, at, parts, made[form]) for side, (at, form) in sides.items()]
            for connections in CONNECTIONS:
                print(f"over HTTP: {size} rows, {connections} connections", file=sys.stderr)
                found = http_lines(loads, connections, args)
                lines += [[str(size), str(connections), *line] for line in found]
    head = ["Rows", "Connections", "Side", "Requests/s", "Range", "p50, µs", "p99, µs"]
    return table([*head, f"Over the best MLServer (target {HTTP_TARGET})"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench.sh serving", description=__doc__)
    parser.add_argument("part", nargs="?", choices=["in-process", "http"], help="default: both")
    parser.add_argument("--turns", type=int, default=3, help="default: 3")
    parser.add_argument("--seconds", type=int, default=1, help="of a turn over HTTP; default: 1")
    args = parser.parse_args()
    os.environ["PARAMUX_LIBRARY"] = package_environment()["PARAMUX_LIBRARY"]
    sys.path.insert(0, package_environment()["PYTHONPATH"])
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        rows = serving_model.prepare(max(SIZES))
        print(f"On {describe_machine()}, which the clients share. Medians of {args.turns} turns.")
        if args.part != "http":
            print(f"\n{in_process_table(rows, args.turns)}", flush=True)
        if args.part != "in-process":
            print(f"\n{http_table(rows, args)}")


if __name__ == "__main__":
    main()
