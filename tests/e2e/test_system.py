"""A machine with no resolver, few descriptors or a CPU quota, and a host program with a BLAS."""

import os
import pathlib
import re
import socket
import subprocess
import sys

import pytest
from harness import BIN, LIMIT, ROOT, SERVER, Server, command, run, train, wait_for
from hosts import may_unshare

pytestmark = pytest.mark.optimised_only  # a sanitizer must be loaded first, and needs descriptors

PYTHON = ["env", f"PARAMUX_LIBRARY={BIN.parent}/lib/libparamux.so.1", f"PYTHONPATH={ROOT}/python"]
PYTHON += [sys.executable, "-B", "-c"]


def preloading(source):
    """The start of a command in which these C functions take the place of the system's."""
    run(["cc", "-shared", "-fPIC", "-o", "mock.so", "-x", "c", "-"], input=source)
    return ["env", f"LD_PRELOAD={pathlib.Path('mock.so').resolve()}"]


def limited(descriptors):
    return ["prlimit", f"--nofile={descriptors}"]


@pytest.mark.parametrize(
    ("answer", "status", "kind"),
    [
        (socket.EAI_AGAIN, 1, "Unreachable"),
        (socket.EAI_MEMORY, 1, "Error"),
        (socket.EAI_NONAME, 2, "InputError"),
    ],
)
def test_only_a_name_that_does_not_exist_is_not_worth_a_retry(job, answer, status, kind):
    mock = preloading(f"int getaddrinfo(void) {{ return {answer}; }}")
    cause = 'cannot find an IPv4 address for the host "localhost"'
    worker = command("train", *job, "--servers", "localhost:1")
    for words in (worker, [SERVER, "--listen", "localhost:0"]):
        assert cause in run([*mock, *words], status=status).stderr
    script = "import paramux; paramux.Client('localhost:1')"
    assert f".{kind}: {cause}" in run([*mock, *PYTHON, script], status=1).stderr


def test_a_worker_with_too_few_descriptors_says_so(job, serve):
    for where in ([], ["--servers", serve().endpoint]):
        words = command("train", *job, "--model", "lr", "--epochs", 1, "--overwrite", *where)
        for descriptors in range(5, 64):
            done = subprocess.run(
                [*limited(descriptors), *words], capture_output=True, text=True, timeout=LIMIT
            )
            if done.returncode == 0:
                break
            assert done.returncode == 1, done.stderr
            assert "Too many open files" in done.stderr
        assert done.returncode == 0
        assert descriptors > 10


def test_a_python_program_with_too_few_descriptors_gets_an_exception(serve):
    script = f"""import os, paramux
held = []
try:
    while True:
        held.append(os.dup(0))
except OSError:
    pass
for start in paramux.Server, paramux.Client, lambda: paramux.Client("{serve().endpoint}"):
    for free in range(40):
        spare = [held.pop() for _ in range(free)]
        for descriptor in spare:
            os.close(descriptor)
        try:
            start().close()
            print("started")
        except paramux.Error as error:
            print("refused" if "Too many open files" in str(error) else repr(error))
        held += [os.dup(0) for _ in spare]"""
    outcomes = run([*limited(64), *PYTHON, script]).stdout.split("\n")[:-1]
    assert re.fullmatch("((refused)+(started)+){3}", "".join(outcomes)), outcomes


HOST = """import paramux, signal
server = paramux.Server("ipc://socket")
print(flush=True)
signal.pause()"""


@pytest.mark.parametrize("in_python", [False, True])
def test_an_ipc_server_outlives_more_clients_than_it_has_descriptors(start, in_python):
    words = [*PYTHON, HOST] if in_python else [SERVER, "--listen", "ipc://socket"]
    server = start([*limited(40), *words])
    assert server.stdout.readline()
    clients = [socket.socket(socket.AF_UNIX) for _ in range(60)]
    for client in clients:
        client.settimeout(LIMIT)
        client.connect("socket")
    if not in_python:
        os.set_blocking(server.stderr.fileno(), False)
        log = bytearray()
        warning = b"warning: new clients have to wait: Too many open files"
        wait_for(lambda: log.extend(server.stderr.buffer.read() or b"") or warning in log)
    for client in clients:  # each that leaves makes room for one that waits
        assert client.recv(1) == b"\xff"  # the first byte of ZeroMQ's greeting
        client.close()
    assert "no jobs" in run([SERVER, "status", "ipc://socket"]).stdout


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core leaves nothing to limit")
def test_threads_follow_the_cpu_quota_of_a_parent_group(start):
    if not may_unshare():
        pytest.skip("there is no right to make namespaces")
    pathlib.Path("groups/pod/job").mkdir(parents=True)
    pathlib.Path("cgroup").write_text("0::/pod/job\n")
    pathlib.Path("mountinfo").write_text(f"9 1 0:9 / {os.getcwd()}/groups rw - cgroup2 none rw\n")
    script = 'for name in cgroup mountinfo; do mount --bind $name /proc/$$/$name; done; exec "$@"'
    for cores in (1, 2):
        pathlib.Path("groups/pod/cpu.max").write_text(f"{cores}00000 100000\n")
        server = Server(start, on=["unshare", "--mount", "sh", "-ec", script, "-"])
        assert server.status()["shards"] == cores
        server.stop()


def test_a_prediction_leaves_the_threads_of_its_hosts_blas_alone(job):
    train(*job, "--model", "mlp", "--epochs", 1)
    mock = preloading(
        """static int threads = 7;
        int openblas_get_num_threads(void) { return threads; }
        void openblas_set_num_threads(int count) { threads = count; }"""
    )
    script = """import ctypes, paramux
print(len(paramux.Predictor("run").predict(open("train.csv").read())))
print(ctypes.CDLL(None).openblas_get_num_threads())"""
    assert run([*mock, *PYTHON, script]).stdout.split() == ["3000", "7"]
