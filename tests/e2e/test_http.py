"""The HTTP server's guards and limits, TLS and its stop, through real serve processes."""

import contextlib
import http.client
import json
import os
import pathlib
import select
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import time
import urllib.parse

import pytest
from harness import (
    LIMIT,
    WORKER,
    clicks,
    command,
    last_words,
    predict,
    refusal,
    run,
    train,
    wait_for,
    write,
)
from web import fetch, scrape

INFER = "/v2/models/m/infer"
BODY = json.dumps(
    {"inputs": [{"name": "user", "shape": [1], "datatype": "BYTES", "data": ["u1"]}]}
).encode()
MIB = 1 << 20


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A run, and what predict makes of BODY's row."""
    folder = tmp_path_factory.mktemp("http")
    data = write(folder / "train.csv", ["label,user", *(f"{i % 2},u{i % 4}" for i in range(200))])
    train("--data", data, "--model", "lr", "--epochs", 1, out=folder / "run")
    return folder / "run", float(
        predict(write(folder / "one.csv", ["user", "u1"]), folder / "run")[0]
    )


class Served:
    def __init__(self, process: subprocess.Popen[str], expected: float) -> None:
        self.process, self.expected = process, expected
        assert select.select([process.stdout], [], [], LIMIT)[0]
        line = process.stdout.readline()
        assert line.startswith("listening on "), process.stderr.read()
        self.url = line.split()[-1]
        self.port = urllib.parse.urlsplit(self.url).port

    def connect(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.port), LIMIT)

    def post(self, body: object = BODY, **headers: str) -> tuple[int, bytes]:
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        reply, text = fetch(self.url + INFER, "POST", body=body, headers=named)
        return reply.status, text

    def assert_scored(self, reply: tuple[int, bytes]) -> None:
        assert reply[0] == 200, reply
        assert json.loads(reply[1])["outputs"][0]["data"] == pytest.approx([self.expected], 1e-5)


@pytest.fixture
def served(start, model):
    """Starts servers. Those still running at the end must stop cleanly."""
    started = []

    def launch(*args: object, listen: str = "127.0.0.1:0", on: tuple[str, ...] = ()) -> Served:
        words = command("serve", "--from", model[0], "--name", "m", "--listen", listen, *args)
        started.append(Served(start([*on, *words]), model[1]))
        return started[-1]

    yield launch
    for server in started:
        if server.process.returncode is None:
            server.process.terminate()
            last_words(server.process, 0)


def head(size: int = len(BODY), *more: str) -> bytes:
    lines = [f"POST {INFER} HTTP/1.1", "Host: localhost", f"Content-Length: {size}", *more]
    return "\r\n".join([*lines, "", ""]).encode()


def read_reply(link: socket.socket) -> tuple[int, bytes]:
    with http.client.HTTPResponse(link) as reply:
        reply.begin()
        return reply.status, reply.read()


def assert_refused(reply: tuple[int, bytes], status: int, words: str) -> None:
    assert reply[0] == status, reply
    assert words in json.loads(reply[1])["error"]


def make_certificate(name: str) -> list[str]:
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    run(
        ["openssl", "req", "-x509", *key, *subject, "-keyout", f"{name}.key", "-out", f"{name}.crt"]
    )
    return ["--tls-cert", f"{name}.crt", "--tls-key", f"{name}.key"]


def test_a_bad_start_names_its_cause(model):
    def message(*args: object, listen: str = "127.0.0.1:0", status: int = 2) -> str:
        return refusal("serve", "--from", model[0], "--listen", listen, *args, status=status)

    for address in ("0.0.0.0:0", "*:0", "[::]:0"):
        assert "is not a loopback address, so it needs a bearer token" in message(listen=address)
    for address in ("8000", ":8000", "localhost", "::1:80", "[::1:80", "localhost:65536"):
        assert "Write HOST:PORT" in message(listen=address)
    assert "the token file blank is empty" in message("--token-file", write("blank", [" "]))
    assert "must hold one word" in message("--token-file", write("two", ["a", "b"]))
    assert "token file absent: No such file" in message("--token-file", "absent")
    first, second = make_certificate("first"), make_certificate("second")
    assert "needs both" in message(*first[:2])
    assert "do not match" in message(*first[:2], *second[2:])
    assert "cannot use the certificate two" in message("--tls-cert", "two", *first[2:])
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert f"{address}: Address already in use" in message(listen=address, status=1)
    words = command("serve", "--from", model[0], "--listen", "127.0.0.1:0")
    assert "cannot allow 256 HTTP" in run(["prlimit", "--nofile=200", *words], status=1).stderr


def test_without_its_module_only_http_is_missing(model):
    os.mkdir("bin")
    alone = shutil.copy(WORKER, "bin")
    data = clicks("train.csv", 300)
    run([alone, "train", "--data", data, "--label", "clicked", "--epochs", 1])
    words = [alone, "serve", "--from", model[0], "--listen", "127.0.0.1:0"]
    assert "Install libmicrohttpd" in run(words, status=2).stderr


def test_only_probes_need_no_token(served):
    server = served("--token-file", write("token", ["sesame"]))
    server.assert_scored(server.post(Authorization="Bearer sesame", Host="models.example"))
    server.assert_scored(server.post(Authorization="bearer sesame"))
    for wrong in ("", "Bearer", "Bearer sesam", "Bearer sesamE", "Bearer sesame2", "Basic sesame"):
        assert_refused(server.post(Authorization=wrong), 401, "bearer token")
    for path in ("/v2/health/live", "/v2/health/ready"):
        assert fetch(server.url + path)[0].status == 200
        assert fetch(server.url + path, "POST")[0].status == 401
        assert fetch(server.url + path, body=b"x")[0].status == 413
    for path in ("/metrics", "/v2", "/v2/models/m", "/v2/health/live/../../models/m"):
        reply = fetch(server.url + path)[0]
        assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
    with server.connect() as link:
        link.sendall(head(MIB))  # and no body
        assert_refused(read_reply(link), 401, "bearer token")
    with server.connect() as link:  # a connection is not trusted for its earlier requests
        link.sendall(head(len(BODY), "Authorization: Bearer sesame") + BODY)
        server.assert_scored(read_reply(link))
        link.sendall(head() + BODY)
        assert_refused(read_reply(link), 401, "bearer token")


def test_another_host_gets_in_with_the_token(network, served):
    here, there = network.hosts[:2]
    server = served("--token-file", write("token", ["sesame"]), listen="*:0", on=here.on)
    ask = f"""if True:
        import http.client, sys
        link = http.client.HTTPConnection("{here.address}", {server.port}, timeout={LIMIT})
        link.request("POST", "{INFER}", {BODY}, {{"Authorization": sys.argv[1]}})
        print(link.getresponse().status)"""
    assert run([*there.on, sys.executable, "-c", ask, "Bearer sesame"]).stdout == "200\n"
    assert run([*there.on, sys.executable, "-c", ask, "Bearer barley"]).stdout == "401\n"


def test_without_a_token_the_host_must_be_loopback(served):
    server = served()
    for host in ("localhost", "LOCALHOST:80", "127.0.0.2:1", "[::1]:8000"):
        server.assert_scored(server.post(Host=host))
    for host in ("models.example", "localhost.example", "127.0.0.1.example", "10.0.0.1", "[::2]"):
        assert_refused(server.post(Host=host), 403, "Host header")


def test_it_listens_on_ipv6(served):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("loopback has no IPv6 address")
    server = served(listen="[::1]:0")
    assert server.url.startswith("http://[::1]:")
    server.assert_scored(server.post())


def test_a_body_is_limited_however_it_comes(served):
    server = served("--max-body", 1)
    fits = BODY.rjust(MIB)
    server.assert_scored(server.post(fits))
    server.assert_scored(server.post(iter([fits[:1000], fits[1000:]])))  # in chunks
    too_large = f"limit of {MIB} bytes"
    assert_refused(server.post(fits + b" "), 413, too_large)
    assert_refused(server.post(iter([fits, b" "])), 413, too_large)
    # This client reads nothing until it has sent all, which is more than the kernel buffers.
    assert_refused(server.post(bytes(32 * MIB)), 413, too_large)
    with server.connect() as link:
        link.sendall(head(1 << 40, "Expect: 100-continue"))
        assert link.recv(12) == b"HTTP/1.1 413"
    with server.connect() as link:  # chunks that have not ended
        chunked = head(0).replace(b"Content-Length: 0", b"Transfer-Encoding: chunked")
        link.sendall(chunked + b"%x\r\n%s " % (1 << 30, fits))
        assert_refused(read_reply(link), 413, too_large)
    assert_refused(server.post(Content_Encoding='gzip"\xff'), 415, 'gzip"\ufffd')
    server.assert_scored(server.post(Content_Encoding="identity"))
    counts = scrape(server.url + "/metrics")
    assert [value for key, value in counts.items() if key[1:] == ("413",)] == [5]


def test_every_connection_past_the_limit_gets_503(served):
    server = served("--max-connections", 2)
    with server.connect() as first, server.connect() as second:
        # More than the server accepts at once to refuse them.
        crowd = []
        for _ in range(300):
            crowd.append(server.connect())
            crowd[-1].sendall(head() + BODY)
        for link in crowd:
            with link:
                assert_refused(read_reply(link), 503, "limit of 2 connections")
        for link in (first, second):
            link.sendall(head() + BODY)
            server.assert_scored(read_reply(link))
    wait_for(lambda: server.post()[0] == 200)


def test_idle_and_trickling_clients_are_ended_and_a_busy_one_is_not(served):
    server = served("--idle-timeout", 1)
    began = time.monotonic()
    idle, slow_line, slow_body, busy = (server.connect() for _ in range(4))
    slow_body.sendall(head(MIB))
    ended = {}
    while len(ended) < 3:
        assert time.monotonic() < began + LIMIT
        waiting = {idle, slow_line, slow_body} - set(ended)
        for link in waiting - {idle}:
            with contextlib.suppress(ConnectionError):
                link.send(b"x")
        busy.sendall(head() + BODY)
        server.assert_scored(read_reply(busy))
        ended |= dict.fromkeys(select.select(waiting, [], [], 0.05)[0], time.monotonic() - began)
    assert all(1 <= seconds < 10 for seconds in ended.values())
    assert idle.recv(1) == b""
    assert_refused(read_reply(slow_body), 408, "within 1 s")
    busy.sendall(head() + BODY)
    server.assert_scored(read_reply(busy))


def test_tls_is_verified_by_openssl_and_keeps_the_limits(served):
    server = served(*make_certificate("own"), "--max-body", 1)
    assert server.url.startswith("https://127.0.0.1:")
    context = ssl.create_default_context(cafile="own.crt")
    with context.wrap_socket(server.connect(), server_hostname="127.0.0.1") as link:
        link.sendall(head() + BODY)
        server.assert_scored(read_reply(link))
        link.sendall(head(8 * MIB) + bytes(8 * MIB))
        assert_refused(read_reply(link), 413, "limit")
    with server.connect() as plain:
        plain.sendall(head() + BODY)
        with pytest.raises((ConnectionError, http.client.BadStatusLine)):
            read_reply(plain)
    old = ["-connect", f"127.0.0.1:{server.port}", "-tls1_1", "-cipher", "ALL:@SECLEVEL=0"]
    assert "Cipher is (NONE)" in run(["openssl", "s_client", *old], status=1).stdout


def test_sigterm_finishes_the_requests_in_flight(served):
    server = served()
    with server.connect() as idle, server.connect() as uploading:
        uploading.sendall(head(len(BODY), "Expect: 100-continue"))
        assert uploading.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        uploading.sendall(BODY[:10])
        server.process.terminate()
        assert idle.recv(1) == b""
        with pytest.raises(ConnectionRefusedError):
            server.connect()
        assert server.process.poll() is None
        uploading.sendall(BODY[10:])
        server.assert_scored(read_reply(uploading))
        assert uploading.recv(1) == b""
    last_words(server.process, 0)
    served(listen=f"127.0.0.1:{server.port}")  # the port is free at once


def test_sigterm_answers_requests_that_were_not_yet_accepted(served):
    server = served()
    server.process.send_signal(signal.SIGSTOP)
    stat = pathlib.Path(f"/proc/{server.process.pid}/stat")
    wait_for(lambda: stat.read_text().split()[2] == "T")
    waiting = [server.connect() for _ in range(8)]
    for link in waiting:
        link.sendall(head() + BODY)
    server.process.terminate()
    server.process.send_signal(signal.SIGCONT)
    for link in waiting:
        with link:
            server.assert_scored(read_reply(link))
    last_words(server.process, 0)
