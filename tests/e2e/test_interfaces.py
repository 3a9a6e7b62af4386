"""What programs and people outside the project meet: the wire, the C library, man and bash."""

import re

import pytest
from harness import BIN, ROOT, SERVER, WORKER, run
from wire_client import WireClient

KEY = "config/paramux/key"


@pytest.mark.threaded
@pytest.mark.parametrize("encrypted", [False, True])
def test_a_client_written_from_the_page_pulls_and_pushes(serve, encrypted):
    server = serve(*["--encrypt"] * encrypted)
    client = WireClient(server.endpoint, KEY, encrypted)
    assert client.open(1, width=2, optimizer="sgd") == 2
    assert client.pull(1, [7]) == [0, 0]
    for _ in range(40):  # more than its credits
        client.push(1, [7, 2**64 - 1], [1, 2, 3, 4], rate=0.5)
    assert client.pull(1, [2**64 - 1, 8, 7]) == [-60, -80, 0, 0, -20, -40]
    client.close()


@pytest.mark.threaded
def test_a_named_table_outlives_its_job_until_it_is_dropped(serve):
    server = serve()
    first, second, third = (WireClient(server.endpoint, KEY) for _ in range(3))
    first.open(1, "items", width=1, optimizer="sgd")
    first.push(1, [5], [2], rate=1)
    first.close()
    assert (second.open(9, "items"), third.open(3, "items")) == (1, 1)
    assert second.pull(9, [5]) == [-2]
    assert re.search(r"\nitems +1 +1 +1 ", run([SERVER, "status", server.endpoint]).stdout)
    with pytest.raises(RuntimeError, match="open already"):
        second.open(10, "items")
    second.operate("request", {"op": "pull", "table": 9}, [])
    second.call("request", seq=3, ack=3, last=True, ops=[{"op": "drop", "table": 9}])
    assert server.status()["tables"] == []
    with pytest.raises(RuntimeError, match='"items" has been dropped'):
        third.pull(3, [5])
    assert second.open(9, "items", width=3) == 3
    second.close()
    third.close()


def test_the_example_learns_the_same_on_any_servers(serve):
    example = BIN / "paramux-example-factorise"
    printed = run([example]).stdout
    errors = [float(line.split()[-1]) for line in printed.splitlines()]
    assert errors[0] > 0.1
    assert errors[-1] < 1e-3
    assert run([example, f"{serve().endpoint},{serve().endpoint}"]).stdout == printed
    assert len((ROOT / "examples/factorise.c").read_text().splitlines()) < 100


@pytest.mark.optimised_only
def test_the_library_exports_its_header_and_needs_no_mpi():
    library = BIN.parent / "lib/libparamux.so.1"
    declared = set(re.findall(r"\b(px_\w+)\(", (ROOT / "worker/api/paramux.h").read_text()))
    assert set(run(["nm", "-Dj", "--defined-only", library]).stdout.split()) == declared
    assert "soname: [libparamux.so.1]" in run(["readelf", "-d", library]).stdout
    assert "libmpi" not in run(["ldd", library]).stdout


@pytest.mark.parametrize("program", [WORKER, SERVER])
def test_the_man_page_has_every_option(program):
    flags = set(re.findall(r"\| `(--\S+?)[ `]", run([program, "--reference"]).stdout))
    page = run([program, "--reference", "man"]).stdout.replace("\\-", "-")
    assert "--threads" in flags
    assert set(re.findall(r"^\.B \\&(\S+)", page, re.MULTILINE)) == flags
    assert "markdown, man or bash" in run([program, "--reference", "pdf"], status=2).stderr


@pytest.mark.parametrize(
    ("program", "typed", "offered"),
    [
        (WORKER, "tr", "train"),
        (WORKER, "train --batch", "--batch-size"),
        (WORKER, "graph --batch", "--batch-size"),
        (WORKER, "predict --batch", ""),
        (WORKER, "train --optimizer ada", "adagrad adam"),
        (WORKER, "train --no-shu", "--no-shuffle"),
        (WORKER, "train --data tr", ""),  # bash then offers files
        (SERVER, "--threads 2 --li", "--listen"),
        (SERVER, "status --j", "--json"),
    ],
)
def test_bash_completes_commands_flags_and_choices(program, typed, offered):
    words = [program.name, *typed.split()]
    script = f"""{run([program, "--reference", "bash"]).stdout}
        COMP_WORDS=({" ".join(words)}) COMP_CWORD={len(words) - 1}
        _{program.name} {program.name} {words[-1]} {words[-2]}; echo "${{COMPREPLY[*]}}" """
    assert run(["bash", "-c", script]).stdout.strip() == offered
