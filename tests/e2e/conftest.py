import os
import pathlib
import subprocess

import pytest

pytest.register_assert_rewrite("harness")

from harness import BIN, ROOT, Server, clicks, long_tail  # noqa: E402
from hosts import Network, may_unshare  # noqa: E402


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


@pytest.fixture
def start():
    """Starts a process in the background, and kills it if the test leaves it running."""
    started = []

    def launch(words, stdin=subprocess.DEVNULL):
        pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen([str(word) for word in words], text=True, **pipes))
        return started[-1]

    yield launch
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def serve(start):
    """Starts stand-alone servers. Those still running at the end must stop cleanly."""
    servers = []

    def launch(*args, **options):
        servers.append(Server(start, *args, **options))
        return servers[-1]

    yield launch
    for server in servers:
        if server.process.returncode is None:
            server.stop()


@pytest.fixture
def job():
    """The arguments of a small training job."""
    return ["--data", clicks("train.csv", 3000), "--label", "clicked"]


@pytest.fixture
def sparse_job():
    """600 steps in loops of 10, each of which changes few rows. Adam needs its step count back."""
    model = ["--dim", 4, "--hidden", 8, "--optimizer", "adam"]
    length = ["--batch-size", 40, "--epochs", 2, "--loop-steps", 10]
    return ["--data", long_tail("tail.csv", 11990), *model, *length]


@pytest.fixture
def network():
    """Three hosts."""
    if not may_unshare():
        pytest.skip("there is no right to make namespaces")
    with Network(3) as made:
        yield made


@pytest.fixture
def real_data():
    if "PARAMUX_TEST_DATA" not in os.environ:
        pytest.skip("PARAMUX_TEST_DATA does not name the folder of public data sets")
    return pathlib.Path(os.environ["PARAMUX_TEST_DATA"])


@pytest.fixture
def sanitized():
    """Whether the programs are a sanitizer's build, in which a long series is thinned out."""
    return "ASAN_OPTIONS" in os.environ


@pytest.fixture
def px(monkeypatch):
    monkeypatch.setenv("PARAMUX_LIBRARY", str(BIN.parent / "lib/libparamux.so.1"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.syspath_prepend(ROOT / "python")
    import paramux

    return paramux


@pytest.fixture
def pa():
    """pyarrow, with its readers and writers."""
    reason = "pyarrow is not on the path; scripts/test.sh puts it there"
    for name in ("parquet", "orc", "feather", "csv"):
        pytest.importorskip(f"pyarrow.{name}", reason=reason)
    return pytest.importorskip("pyarrow")
