"""The server, through a client written from docs/protocol.md."""

import pathlib
import random
import signal
import struct

import msgpack
import pytest
import zmq
from harness import LIMIT, SERVER, run, wait_for

pytestmark = pytest.mark.threaded


def keys(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def floats(*values):
    return struct.pack(f"<{len(values)}f", *values)


class Client:
    def __init__(self, context, server, token=None):
        secret = pathlib.Path("config/paramux/key").read_bytes().strip()
        self.socket = context.socket(zmq.DEALER)
        self.socket.plain_username = b"paramux"
        self.socket.plain_password = token or zmq.curve_public(secret)
        self.socket.rcvtimeo = LIMIT * 1000
        self.socket.connect(server.endpoint)
        self.session = {}

    def send(self, kind, *frames, **header):
        self.socket.send_multipart(
            [msgpack.packb({"type": kind, "last": True, **self.session, **header}), *frames]
        )

    def receive(self):
        header, *frames = self.socket.recv_multipart()
        return {**msgpack.unpackb(header), "frames": frames}

    def call(self, kind, *frames, **header):
        self.send(kind, *frames, **header)
        return self.receive()

    def hello(self, **header):
        fixed = {
            "version": 1,
            "oldest_version": 1,
            "timeout_ms": LIMIT * 1000,
            "workers": 1,
            "end_partition": 1024,
        }
        return self.call("hello", **{**fixed, **header})

    def join(self, width=1, **header):
        reply = self.hello(**header)
        self.session = {"server": reply["server"], "client": reply["client"]}
        assert self.call("open", table={"width": width, "optimizer": "sgd"})["type"] == "reply"
        return self

    def step(self, seq, step, key, gradient, **header):
        ops = [{"op": "push", "rows": 1, "rate": 1.0}, {"op": "pull", "rows": 1}]
        self.send(
            "step",
            keys(key),
            floats(gradient),
            keys(key),
            seq=seq,
            step=step,
            ops=ops,
            **{"weight": 1, **header},
        )

    def pull(self, seq, *wanted, **header):
        self.send(
            "request", keys(*wanted), seq=seq, ops=[{"op": "pull", "rows": len(wanted)}], **header
        )


@pytest.fixture
def server(serve):
    return serve("--threads", 3)


@pytest.fixture
def connect(server):
    context = zmq.Context()
    yield lambda **options: Client(context, server, **options)
    context.destroy(linger=0)


def test_interleaved_clients_each_get_their_own_replies(connect):
    clients = [connect().join(job=number) for number in range(24)]
    for number, client in enumerate(clients):
        rows = floats(*(100 * number + key for key in range(30)))
        client.call("request", keys(*range(30)), rows, seq=1, ops=[{"op": "set", "rows": 30}])
    asked = [(number, key) for number in range(24) for key in range(30)]
    random.Random(1).shuffle(asked)
    for number, key in asked:
        clients[number].pull(2 + key, key)
    for number, client in enumerate(clients):
        replies = {reply["seq"]: reply["frames"] for reply in (client.receive() for _ in range(30))}
        assert replies == {2 + key: [floats(100 * number + key)] for key in range(30)}


def test_a_later_request_overtakes_a_step_that_waits(connect):
    first, second = (connect().join(rank=rank, workers=2) for rank in range(2))
    first.step(1, 0, 7, 6.0)
    first.pull(2, 7)
    overtaker = first.receive()
    assert (overtaker["seq"], overtaker["frames"]) == (2, [floats(0)])
    second.step(1, 0, 7, 2.0, weight=3)
    assert first.receive()["frames"] == second.receive()["frames"] == [floats(-2)]


def test_gradients_are_added_in_rank_order_however_they_arrive(connect):
    clients = [connect().join(rank=rank, workers=3) for rank in range(3)]
    for rank, gradient in [(2, 1.0), (0, 1e9), (1, -1e9)]:  # in this order the 1 would be lost
        clients[rank].step(1, 0, 5, gradient, weight=1 if rank == 0 else 0)
        if rank != 1:
            clients[rank].call("status")  # its step has arrived before the next one leaves
    assert [client.receive()["frames"] for client in clients] == [[floats(-1)]] * 3


def test_a_large_transfer_does_not_hold_up_a_small_one(connect, server):
    client = connect().join(width=65536)
    server.process.send_signal(signal.SIGSTOP)  # so that all of it is queued before the small one
    for chunk in range(64):
        client.pull(1, *range(15), chunk=chunk, last=chunk == 63)
    client.pull(2, 0)
    server.process.send_signal(signal.SIGCONT)
    order = [
        (reply["seq"], reply.get("chunk", 0)) for reply in (client.receive() for _ in range(65))
    ]
    assert order.index((2, 0)) < 32
    assert [chunk for seq, chunk in order if seq == 1] == list(range(64))


def test_a_resent_step_is_applied_once(connect):
    first, second = (connect().join(rank=rank, workers=2) for rank in range(2))
    first.step(1, 0, 7, 2.0)
    first.step(1, 0, 7, 2.0)  # while it waits at the barrier
    first.call("status")
    second.step(1, 0, 7, 2.0)
    answer = first.receive()
    assert answer["frames"] == second.receive()["frames"] == [floats(-2)]
    for client in (first, second):
        client.step(2, 1, 7, 1.0)
    assert first.receive()["frames"] == [floats(-3)]
    again = connect()  # after a later step, and over a new connection
    again.session = first.session
    again.step(1, 0, 7, 2.0)
    assert again.receive() == answer
    again.step(1, 0, 7, 2.0, ack=3)
    assert "acknowledged already" in again.receive()["text"]
    again.step(3, 0, 7, 2.0)
    assert "step 0 came where 2 was due" in again.receive()["text"]
    again.pull(3, 7)
    assert again.receive()["frames"] == [floats(-3)]


def test_reads_create_no_rows_and_show_what_a_new_row_would_be(connect, server):
    client = connect().join()
    client.call("open", table={"id": 1, "width": 2, "random_width": 2, "random_limit": 1.0})
    ops = [
        {"op": "pull", "table": 1, "rows": 1},
        {"op": "pull", "table": 1, "rows": 1, "zeros": True},
    ]
    fresh, zeros = client.call("request", keys(9), keys(9), seq=1, ops=ops)["frames"]
    assert fresh != zeros == floats(0, 0)
    assert server.status()["jobs"][0]["rows"] == 0
    ops = [{"op": "push", "table": 1, "rows": 1, "rate": 1.0}, ops[1]]
    assert client.call("step", keys(9), zeros, keys(9), seq=2, ops=ops)["frames"] == [fresh]
    assert server.status()["jobs"][0]["rows"] == 1


def test_new_rows_follow_the_documented_formula(connect):
    """Training that goes on from a saved model depends on it, so it must never change."""
    golden = 0x9E3779B97F4A7C15

    def mix(x):
        x %= 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    def draw(seed, position):
        return mix(mix(seed + golden) + position * golden)

    pairs = [mix(draw(draw(77, 3), 2**64 - 1) + i * golden) for i in (0, 2)]
    expected = [((pair >> shift) % 2**24 / 2**23 - 1) / 4 for pair in pairs for shift in (40, 8)]
    client = connect().join()
    client.call(
        "open", table={"id": 3, "width": 4, "random_width": 3, "random_limit": 0.25, "seed": 77}
    )
    reply = client.call(
        "request", keys(2**64 - 1), seq=1, ops=[{"op": "pull", "table": 3, "rows": 1}]
    )
    assert reply["frames"] == [floats(*expected[:3], 0)]


def test_malformed_messages_are_answered_and_harm_nobody(connect, server):
    client = connect().join()
    pull = {"op": "pull", "rows": 1}
    for frames, message in [
        ([b"junk"], "not valid msgpack"),
        ([b""], "not valid msgpack"),
        ([b"\xdd\xff\xff\xff\xff"], "not valid msgpack"),
        ([b"\x01"], "expected a msgpack map"),
        ([b"\x80"], "type is missing"),
        ([bytes(5000)], "header is longer"),
        ([b"\x80"] + [b""] * 40, "40 frames"),
    ]:
        client.socket.send_multipart(frames)
        assert message in client.receive()["text"]
    for frames, header, message in [
        ([b"short"], {"ops": [pull]}, "frame 1 has 5 bytes"),
        ([], {"ops": [pull]}, "more than the 0 frames"),
        ([keys(1), keys(1)], {"ops": [pull]}, "it has 2 frames"),
        ([keys(1)], {"ops": [{**pull, "table": 4000}]}, "table 4000 is not open"),
        ([keys(1)], {"ops": [{**pull, "op": "steal"}]}, 'field "op"'),
        ([], {"ops": [{"op": "scan", "rows": 2**32 - 1}]}, "over the limit"),
        ([], {"chunk": 3}, "out of order"),
        ([], {"seq": 33}, "past the client's 32 credits"),
        ([], {"client": 12345}, "does not know this client"),
        ([], {"server": 1}, "does not know this client"),
    ]:
        assert message in client.call("request", *frames, **{"seq": 1, **header})["text"]
    assert "the width must be" in client.call("open", table={"id": 1})["text"]
    assert "other settings" in client.call("open", table={"width": 2})["text"]
    assert "speaks protocol version 1" in connect().hello(version=9, oldest_version=8)["text"]
    assert connect().hello(job=5, version=9)["version"] == 6
    assert connect().hello(job=9, version=5, oldest_version=5)["version"] == 5
    assert connect().hello(job=8, version=3, oldest_version=3)["version"] == 3
    assert connect().hello(job=7, version=2, oldest_version=2)["version"] == 2
    assert connect().hello(job=6)["version"] == 1
    client.step(1, 0, 7, 2.0)
    assert client.receive()["frames"] == [floats(-2)]
    assert server.status()["refused"] == 20


def test_a_stranger_gets_nothing(connect, server):
    stranger = connect(token=zmq.curve_keypair()[0])
    events = stranger.socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_FAILED_AUTH)
    stranger.socket.connect(server.endpoint.replace("127.0.0.1", "localhost"))
    assert events.poll(LIMIT * 1000)
    stranger.socket.disable_monitor()
    assert server.status()["requests"] == 1


def test_a_worker_that_never_comes_or_leaves_early_is_named(connect):
    lonely = connect().join(workers=2, timeout_ms=1500)
    while (reply := lonely.call("ping"))["type"] == "pong":
        lonely.socket.poll(50)
    assert "worker 1 of 2 has not connected within 1.5 s" in reply["text"]
    stayer, leaver = (connect().join(job=1, rank=rank, workers=2) for rank in range(2))
    leaver.call("bye")
    stayer.step(1, 0, 7, 1.0)
    assert "worker 1 left while step 1 was waiting" in stayer.receive()["text"]


def test_a_quiet_step_gets_a_receipt_and_its_reply_is_kept(connect):
    client = connect().join(version=2)
    client.step(1, 0, 7, 2.0, quiet=True)
    client.step(2, 1, 7, 1.0, quiet=True)
    receipts = [client.receive() for _ in range(2)]
    assert [(r["seq"], r["quiet"], r["frames"]) for r in receipts] == [(1, True, []), (2, True, [])]
    assert client.call("request", seq=1)["frames"] == [floats(-2)]


def test_an_async_step_waits_for_nobody(connect):
    first, second = (connect().join(rank=rank, workers=2, **{"async": True}) for rank in range(2))
    for step in range(2):
        first.step(1 + step, step, 7, 2.0, weight=2)
        assert first.receive()["frames"] == [floats(-1 - step)]
    second.step(1, 0, 7, 4.0)
    assert second.receive()["frames"] == [floats(-6)]


def test_a_scan_can_ask_for_the_changes_since_a_step(connect):
    client = connect().join(version=2)
    for step, key in enumerate([1, 2, 3, 1]):
        client.step(1 + step, step, key, 1.0)
        client.receive()
    found, page = b"", {}
    while not page.get("done"):
        scan = {"op": "scan", "rows": 9, "since": 2, "cursor": page.get("cursor", 0)}
        reply = client.call(
            "request", seq=10 + page.get("tag", 0), ops=[{**scan, "tag": page.get("tag", 0) + 1}]
        )
        found, page = found + reply["frames"][0], reply["ops"][0]
    assert found in (keys(1, 3), keys(3, 1))


def test_a_later_attempt_of_a_run_ends_the_earlier_one(connect, server):
    earlier, other, later = (connect().join(job=number) for number in range(3))
    for client, number in [(earlier, 5), (other, 6), (later, 5)]:
        assert client.call("open", table={"width": 1}, run=number)["type"] == "reply"
    assert "later attempt" in earlier.receive()["text"]
    assert sorted(int(job["job"], 16) for job in server.status()["jobs"]) == [1, 2]


def test_the_status_shows_rates_latency_and_who_is_waited_for(connect, server):
    clients = [connect().join(rank=rank, workers=3) for rank in range(2)]
    assert server.status()["jobs"][0]["waiting_for"] == [2]
    clients.append(connect().join(rank=2, workers=3))
    clients[1].step(1, 0, 7, 1.0)
    clients[1].call("status")
    (job,) = wait_for(
        lambda: [job for job in server.status()["jobs"] if job["waited_seconds"] > 0.2]
    )
    assert (job["waiting_for"], job["requests_per_second"]) == ([0, 2], 0)
    assert "worker 0,2 (" in run([SERVER, "status", server.endpoint]).stdout
    for client in clients[::2]:
        client.step(1, 0, 7, 1.0)
    clients[1].receive()
    (job,) = server.status()["jobs"]
    assert job["waiting_for"] == []
    assert job["requests_per_second"] > 0
    assert 0 < job["median_ms"] <= job["p99_ms"]
    assert job["p99_ms"] > 180


def test_half_rows_travel_as_halves(connect):
    client = connect().join(version=2)
    client.call("open", table={"id": 1, "width": 3, "row_type": "f16"})
    ops = [
        {"op": "push", "table": 1, "rows": 1, "rate": 1.0},
        {"op": "pull", "table": 1, "rows": 1},
    ]
    reply = client.call("step", keys(9), floats(1, -0.25, 3), keys(9), seq=1, ops=ops)
    assert reply["frames"] == [struct.pack("<4e", -1, 0.25, -3, 0)]
