"""An encrypted link moves from CURVE to TLS, and stays on CURVE when it cannot."""

import os
import pathlib
import re
import socket
import ssl
import struct
import subprocess

import msgpack
import numpy as np
import pytest
import zmq
from harness import LIMIT, SERVER, clicks, digest, refusal, run, train
from relay import HOST, Relay
from test_replicas import Training, on_servers
from zmq.utils import z85
from zmq.utils.monitor import recv_monitor_message

SHORT = ["--epochs", 1, "--dim", 4, "--hidden", 8]
SLOWER = "encrypted with CURVE, which is slower"


def port_of(server):
    return int(server.endpoint.rpartition(":")[2])


def with_tls_port(server):
    server.process.stderr.readline()
    server.tls_port = int(re.search(r"TLS on port (\d+)", server.process.stderr.readline())[1])
    server.relayed = f"{HOST}:{port_of(server)}"
    return server


@pytest.fixture
def server(serve):
    return with_tls_port(serve("--encrypt", "--threads", 2))


@pytest.fixture
def relay():
    made = []

    def make(*args):
        made.append(Relay(*args))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def dealer():
    context, made = zmq.Context(), []

    def make(**options):
        made.append(context.socket(zmq.DEALER))
        for name, value in {"rcvtimeo": LIMIT * 1000, **options}.items():
            setattr(made[-1], name, value)
        return made[-1]

    yield make
    context.destroy(linger=0)


def key_pair():
    secret = pathlib.Path(os.environ["XDG_CONFIG_HOME"], "paramux/key").read_bytes().strip()
    return zmq.curve_public(secret), secret


def records(piece):
    """The type and the body of each TLS record."""
    while piece:
        kind, _, size = struct.unpack(">BHH", piece[:5])
        assert len(piece) >= 5 + size
        yield kind, piece[5 : 5 + size]
        piece = piece[5 + size :]


@pytest.mark.threaded
def test_a_job_travels_in_tls_records_and_gives_the_same_bits(server, relay):
    """Its dense weights are more than a link keeps inside ZeroMQ at a time."""
    job = ["--data", clicks("few.csv", 200), "--label", "clicked", "--epochs", 1]
    job += ["--hidden", "2048,1024", "--batch-size", 100]
    curve, tls = relay(port_of(server)), relay(server.tls_port)
    assert digest(*job, "--servers", server.relayed, "--encrypt") == digest(*job)
    assert len(curve.seen()) < 2000 < 10**7 < len(tls.seen())
    for pieces in tls.frames.values():
        kinds = [kind for piece in pieces for kind, _ in records(piece)]
        assert kinds[0] == 22
        assert set(kinds[1:]) == {23}  # a hello, and then nothing in the clear
    assert SLOWER not in server.stop()


@pytest.mark.optimised_only
def test_a_listener_finds_in_plain_traffic_what_it_cannot_find_under_tls(px, serve, server, relay):
    ssl.create_default_context()  # Python uses OpenSSL in this process too
    keys, rows = np.array([0x1122334455667788]), np.linspace(1, 2, 16, dtype=np.float32)[None]
    secrets = [keys.tobytes(), rows.tobytes(), b"private-name", b"timeout_ms", key_pair()[0]]
    plain = port_of(serve())
    for ports in [[plain], [port_of(server), server.tls_port]]:
        relays = [relay(port) for port in ports]
        with px.Client(f"{HOST}:{ports[0]}", encrypt=ports != [plain]) as client:
            table = client.table(16, name="private-name")
            table.set(keys, rows)
            assert np.array_equal(table.pull(keys), rows)
        assert relays[-1].frames["down"]
        seen = b"".join(each.seen() for each in relays)
        assert [secret in seen for secret in secrets] == [ports == [plain]] * len(secrets)


@pytest.mark.optimised_only
def test_rows_stay_whole_past_a_change_of_keys(px, server):
    """Each direction takes a new key after 16,384 records, which are 268 MB at most."""
    keys = np.arange(8000)
    rows = np.random.default_rng(1).random((len(keys), 1000), dtype=np.float32)
    with px.Client(server.endpoint) as client:
        table = client.table(1000, optimizer="sgd")
        for _ in range(9):
            rows += 1
            table.set(keys, rows)
            assert np.array_equal(table.pull(keys), rows)
    assert SLOWER not in server.stop()


def flip(piece):
    return [piece[:-20] + bytes([piece[-20] ^ 1]) + piece[-19:]]


HARMS = {"flipped": flip, "replayed": lambda piece: [piece] * 2, "cut": lambda piece: [piece[:-1]]}


@pytest.mark.parametrize(
    ("way", "harm", "reason"),
    [
        ("up", "flipped", "alert bad record mac"),
        ("up", "replayed", "alert bad record mac"),
        ("up", "cut", "the other end got a bad record"),
        ("down", "flipped", "decryption failed or bad record mac"),
        ("down", "replayed", "decryption failed or bad record mac"),
        ("down", "cut", "a record is cut short"),
    ],
)
def test_a_damaged_record_ends_the_link(job, server, relay, way, harm, reason):
    def change(direction, piece):
        return HARMS[harm](piece) if direction == way and len(tls.frames[way]) == 8 else [piece]

    relay(port_of(server))
    tls = relay(server.tls_port, change)
    flags = ["--servers", server.relayed, "--encrypt", "--out", "run"]
    log = refusal("train", *job, *SHORT, *flags, status=1)
    assert re.search(rf"{server.relayed} is cut off, as TLS failed: .*{reason}", log)
    if way == "up":  # the client's own alert may or may not leave before it closes
        assert server.status()["refused"] == 1


def ask_for_offer(server, dealer):
    public, secret = key_pair()
    curve = dealer(curve_publickey=public, curve_serverkey=public, curve_secretkey=secret)
    curve.connect(server.endpoint)
    curve.send(msgpack.packb({"type": "hello", "version": 6, "wants_tls": True}))
    return msgpack.unpackb(curve.recv())["offer"]


def test_the_tls_port_takes_each_token_once_and_nothing_else(serve, server, dealer):
    def is_admitted(port, password):
        client = dealer(plain_username=b"paramux", plain_password=password)
        events = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_HANDSHAKE_FAILED_AUTH
        with client.get_monitor_socket(events) as monitor:
            client.connect(f"tcp://127.0.0.1:{port}")
            assert monitor.poll(LIMIT * 1000)
            event = recv_monitor_message(monitor)["event"]
            client.disable_monitor()
        return event == zmq.EVENT_HANDSHAKE_SUCCEEDED

    offer, other = ask_for_offer(server, dealer), ask_for_offer(server, dealer)
    assert len({offer["token"], offer["secret"], other["token"], other["secret"]}) == 4
    token = offer["token"].encode()
    for wrong in [b"none", key_pair()[0], offer["secret"].encode()]:
        assert not is_admitted(offer["port"], wrong)
    assert not is_admitted(port_of(serve()), token)
    assert is_admitted(offer["port"], token)
    assert not is_admitted(offer["port"], token)


def through_openssl(offer, secret, dealer, message):
    """Sends a message as docs/protocol.md says, with `openssl s_client` for TLS. Returns the start
    of the answer, which is empty if TLS fails, and what that program says of the connection."""
    link = dealer(plain_username=b"paramux", plain_password=offer["token"].encode())
    link.connect(f"tcp://127.0.0.1:{offer['port']}")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(LIMIT)
        words = ["openssl", "s_client", "-connect", f"127.0.0.1:{listener.getsockname()[1]}"]
        words += ["-brief", "-nocommands", "-psk_identity", "paramux", "-psk", secret.hex()]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with subprocess.Popen(words, bufsize=0, **pipes) as tool, listener.accept()[0] as stream:
            tool.stdin.write(message)
            poller = zmq.Poller()
            for source in [link, stream.fileno(), tool.stdout.fileno()]:
                poller.register(source, zmq.POLLIN)
            while tool.stdout.fileno() not in (ready := dict(poller.poll(LIMIT * 1000))):
                assert ready
                if link in ready:
                    stream.sendall(link.recv())
                elif head := stream.recv(5, socket.MSG_WAITALL):
                    link.send(
                        head + stream.recv(int.from_bytes(head[3:], "big"), socket.MSG_WAITALL)
                    )
            answer = tool.stdout.read(4096)
            tool.kill()
            return answer, tool.stderr.read().decode()


def test_openssls_own_client_is_served_only_with_the_secret_and_within_the_limits(server, dealer):
    def send(message, secret=None):
        offer = ask_for_offer(server, dealer)
        return through_openssl(offer, secret or z85.decode(offer["secret"]), dealer, message)

    header = msgpack.packb({"type": "hello", "version": 6, "timeout_ms": 60000})
    hello = struct.pack("<2I", 1, len(header)) + header
    answer, account = send(hello)
    assert struct.unpack("<2I", answer[:8]) == (1, len(answer) - 8)
    assert msgpack.unpackb(answer[8:])["version"] == 6
    for fact in ["TLSv1.3", "TLS_AES_128_GCM_SHA256", "No peer certificate", "X25519"]:
        assert fact in account

    answer, account = send(hello, secret=bytes(32))
    assert not answer
    assert "alert" in account
    answer, _ = send(struct.pack("<2I", 1, 1) + b"\xc1")
    assert "not valid msgpack" in msgpack.unpackb(answer[8:])["text"]
    for numbers in [[0], [34], [1, 4097], [3, 1, 2**31, 2**31]]:
        answer, account = send(struct.pack(f"<{len(numbers)}I", *numbers))
        assert not answer
        assert "CONNECTION ESTABLISHED" in account
    assert server.status()["refused"] == 6


@pytest.mark.parametrize("firewall", ["rejects", pytest.param("drops", marks=pytest.mark.threaded)])
def test_a_job_stays_on_curve_when_only_the_first_port_is_open(job, server, relay, firewall):
    curve = relay(port_of(server))
    with socket.socket() as second:
        second.bind((HOST, server.tls_port))
        if firewall == "drops":
            second.listen()
        flags = [*job, *SHORT, "--servers", server.relayed, "--encrypt", "--timeout", 2]
        digests = {train(*flags)["model_digest"] for _ in range(2)}
    assert digests == {digest(*job, *SHORT)}
    assert len(curve.seen()) > 10**5
    assert b"timeout_ms" not in curve.seen()
    assert server.stop().count(SLOWER) == 1


def test_the_second_port_can_be_chosen(serve, server):
    words = [SERVER, "--listen", "127.0.0.1:0", "--encrypt", "--tls-port", server.tls_port]
    assert f":{server.tls_port}: Address already in use" in run(words, status=1).stderr
    server.stop()
    assert with_tls_port(serve(*words[3:])).tls_port == server.tls_port


@pytest.mark.threaded
def test_a_replica_that_comes_back_on_another_tls_port_is_refilled(sparse_job, serve, start):
    servers = [serve("--encrypt", "--threads", 1) for _ in range(2)]
    training = Training(start, sparse_job, 0, on_servers(servers, 0))
    servers[0].kill()
    training.await_line("closed the connection; going on with its replicas")
    back = with_tls_port(serve("--encrypt", "--listen", servers[0].endpoint))
    training.await_line("is back, and was refilled")
    links = run(["ss", "-Htn", "state", "established", "sport", back.tls_port]).stdout
    assert len(links.splitlines()) == 2
    servers[1].kill()
    training.await_line("going on with its replicas")
    training.check_same_bits()


def test_a_server_that_does_not_encrypt_says_that_its_tls_port_is_unused(serve):
    assert "--tls-port is not used" in serve("--tls-port", 7471).stop()
