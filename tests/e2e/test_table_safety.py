"""The library's tables keep their rows through rival saves, restarts, a memory cap and overflow."""

import concurrent.futures
import fcntl
import os
import pathlib
import sys

import numpy as np
import pytest
from harness import WORKER, contents, last_words, run, wait_for
from test_python import everything, noise
from wire_client import WireClient

pytestmark = pytest.mark.optimised_only  # a sanitizer's library does not load into plain Python

KEYS, ROWS = np.arange(200), noise(200, 2)
WHOLE = dict(enumerate(ROWS.tolist()))


def restart(server, serve, *args):
    server.kill()
    return serve("--listen", server.endpoint, *args)


def test_saves_to_one_folder_from_threads_and_processes_take_turns(px, serve, start):
    endpoint, keys, rows = serve().endpoint, np.arange(20000), noise(20000, 8)
    px.Client(endpoint).table(8, name="t").set(keys, rows)
    script = f"""import paramux
table = paramux.Client("{endpoint}").table(name="t")
print(flush=True)
for _ in range(8):
    table.save("saved")"""
    processes = [start([sys.executable, "-c", script]) for _ in range(2)]
    assert all(process.stdout.readline() for process in processes)

    def save_and_load(_):
        table, copy = px.Client(endpoint).table(name="t"), px.Client().table(8)
        for _ in range(3):
            table.save("saved")
            copy.load("saved")
            assert (copy.pull(keys) == rows).all()

    with concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(save_and_load, range(2)))
    for process in processes:
        last_words(process, 0)
    assert os.listdir("saved/checkpoints") == ["step-000000000022"]
    assert "20000" in run([WORKER, "inspect", "saved"]).stdout.split()


def test_a_save_that_waits_for_its_turn_can_be_ended(px):
    table = px.Client().table(1)
    table.save("saved")
    before = contents("saved")
    with open("saved/.paramux-save-lock") as lock, concurrent.futures.ThreadPoolExecutor() as pool:
        fcntl.flock(lock, fcntl.LOCK_EX)
        saving = pool.submit(table.save, "saved")
        descriptors = pathlib.Path("/proc/self/fd")
        wait_for(lambda: sum(it.resolve().match(lock.name) for it in descriptors.iterdir()) == 2)
        table.client.__exit__(KeyboardInterrupt)
        with pytest.raises(px.Unreachable, match="aborted"):
            saving.result()
    assert contents("saved") == before


def test_another_table_is_saved_over_a_named_one_only_if_it_was_loaded_from_it(px):
    client = px.Client()
    users, items = client.table(2, name="users"), client.table(2, name="items")
    users.set(KEYS, ROWS)
    users.save("saved")
    before = contents("saved")
    for other in (items, client.table(2)):
        with pytest.raises(px.InputError, match='saved holds the table "users"'):
            other.save("saved")
    assert contents("saved") == before
    items.load("saved")
    items.save("saved")
    users.load("saved")
    assert everything(users) == WHOLE


@pytest.fixture
def halved(px, serve):
    """The servers of a table "t", which was saved before the second of them restarted."""
    servers = [serve(), serve()]
    endpoints = [server.endpoint for server in servers]
    with px.Client(endpoints) as client:
        table = client.table(2, name="t")
        table.set(KEYS, ROWS)
        table.save("backup")
    restart(servers[1], serve)
    return endpoints


def test_a_table_that_lost_a_server_refuses_all_but_its_backup(px, halved):
    before = contents("backup")
    with pytest.raises(px.InputError, match=f"{halved[1]}: there is no table(.|\n)*its dim of 2"):
        px.Client(halved).table(name="t")
    with pytest.raises(px.InputError, match="other settings"):  # this must leave nothing behind
        px.Client(halved).table(3, name="t")
    table = px.Client(halved).table(2, name="t")
    reader = px.Client(halved).table(name="t")
    for call in [
        lambda: table.save("backup"),
        lambda: table.push([1], [[1, 1]], lr=1),
        lambda: table.set([1], [[1, 1]]),
        lambda: reader.pull([1]),
        lambda: everything(reader),
        reader.count,
    ]:
        with pytest.raises(px.Error, match=f'"t" is incomplete: {halved[1]} has restarted'):
            call()
    assert contents("backup") == before
    table.load("backup")
    assert everything(reader) == everything(px.Client(halved).table(name="t")) == WHOLE
    table.save("backup")
    assert len(os.listdir("backup/checkpoints")) == 1


def test_with_no_backup_the_rest_of_a_table_can_be_kept_or_dropped(px, halved):
    rest = px.Client(halved).table(2, name="t", allow_incomplete=True)
    kept = everything(rest)
    assert 70 < len(kept) < 130
    assert kept.items() <= WHOLE.items()
    rest.save("rest")
    table = px.Client(halved).table(name="t")
    table.load("rest")
    assert everything(table) == kept
    table.drop()
    assert table.client.table(2, name="t").count() == 0


def test_the_last_save_before_every_server_restarted_is_kept(px, serve):
    server = serve()
    table = px.Client(server.endpoint).table(2, name="t")
    table.set(KEYS, ROWS)
    table.save("backup")
    restart(server, serve)
    table = px.Client(server.endpoint).table(2, name="t")
    for _ in range(2):
        table.save("backup")
    kept, _ = sorted(pathlib.Path("backup/checkpoints").iterdir())
    assert kept.name == "step-000000000001.replaced"
    table.load(kept)
    assert everything(table) == WHOLE


@pytest.mark.parametrize("mistake", ["new program", "drop", "wrong load", "another's wrong load"])
def test_a_backup_is_kept_unless_the_rows_descend_from_it(px, serve, mistake):
    endpoint = None if mistake == "new program" else serve().endpoint
    px.Client().table(2).save("empty")
    table = px.Client(endpoint).table(2, name="t")
    table.set(KEYS, ROWS)
    table.save("backup")
    table.load("backup")
    if mistake == "drop":
        table.drop()
    if mistake != "wrong load":
        other = px.Client(endpoint).table(2, name="t")
    if mistake.endswith("load"):
        (table if mistake == "wrong load" else other).load("empty")
    else:
        table = other
    for _ in range(2):
        table.save("backup")
    kept, _ = sorted(pathlib.Path("backup/checkpoints").iterdir())
    assert kept.suffix == ".replaced"
    table.load(kept)
    assert everything(table) == WHOLE


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "ftrl"])
def test_a_row_that_is_set_after_training_goes_on_from_its_new_value(px, optimizer):
    table = px.Client().table(2, optimizer=optimizer)
    table.push([1], [[0.01, -0.5]], lr=0.1)
    table.set([1], [[5, -3]])
    table.push([1], [[1e-6, 1e-6]], lr=0.1)
    assert table.pull([1])[0] == pytest.approx([5, -3], abs=1e-4)


def test_clients_that_create_a_table_at_once_all_find_it_whole(px, serve):
    endpoints = [serve().endpoint for _ in range(3)]

    def create(_):
        with px.Client(endpoints) as client:
            return [client.table(1, name=str(i)).count() for i in range(15)]

    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert list(pool.map(create, range(4))) == [[0] * 15] * 4


def fill(px, endpoint, name, dim):
    """Adds rows, each of which holds its key, until the server refuses."""
    table = px.Client(endpoint).table(dim, name=name)
    with pytest.raises(px.Error, match="reached its --max-memory"):  # noqa: PT012
        for keys in np.arange(10**6).reshape(-1, 100):
            table.set(keys, np.repeat(keys[:, None], dim, 1))


def test_at_the_memory_cap_a_table_can_be_read_saved_dropped_and_loaded_again(px, serve):
    endpoint = serve("--max-memory", "60M", "--threads", 2).endpoint
    px.Client(endpoint).table(16, name="rest")
    fill(px, endpoint, "t", 256)
    fill(
        px, endpoint, "rest", 16
    )  # a small table grows in small steps, and so takes the last of it
    table = px.Client(endpoint).table(name="t")
    count = table.count()
    readers = [px.Client(endpoint).table(name="t") for _ in range(3)]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        scans = list(pool.map(lambda reader: list(reader.scan()), readers))
    for pages in scans:
        keys, rows = (np.concatenate(part) for part in zip(*pages, strict=True))
        assert len(set(keys)) == count > 5000
        assert (rows == keys[:, None]).all()
    for reader in readers:
        reader.client.close()
    assert (table.pull(keys[:3000]) == rows[:3000]).all()
    table.save("saved")
    table.drop()
    table = table.client.table(256, name="t")
    table.load("saved")
    assert table.count() == count


def test_a_load_that_would_not_fit_leaves_the_table_as_it_was(px, serve):
    source = px.Client().table(256)
    for folder, n_rows in ("small", 4000), ("large", 30000):
        source.set(np.arange(n_rows), np.ones((n_rows, 256)))
        source.save(folder)
    client = px.Client(serve("--max-memory", "60M", "--threads", 2).endpoint)
    table = client.table(256)
    table.set([-1], noise(1, 256))
    with pytest.raises(px.Error, match=r"30000 rows of large.* do not fit in a server's --max"):
        table.load("large")
    assert everything(table) == {-1: noise(256).tolist()}
    table.load("small")
    assert table.count() == 4000


def test_a_table_whose_load_broke_off_is_not_saved(px, serve):
    endpoint = serve().endpoint
    table = px.Client(endpoint).table(2, name="t")
    table.set(KEYS, ROWS)
    table.save("backup")
    loader = WireClient(endpoint, "config/paramux/key")
    loader.open(1, "t")
    loader.call("request", seq=1, last=True, ops=[{"op": "clear", "table": 1, "mark": 1}])
    loader.close()
    with pytest.raises(px.Error, match="incomplete: a load has failed half way"):
        table.save("backup")
    table.load("backup")
    assert everything(px.Client(endpoint).table(name="t")) == WHOLE


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adagrad", "adam", "ftrl"])
def test_gradients_that_sum_to_infinity_are_not_applied_and_training_goes_on(px, optimizer):
    client = px.Client()
    table, spared = (client.table(2, optimizer=optimizer, seed=1) for _ in range(2))
    with pytest.raises(px.InputError, match="NaN or infinite, and was not applied"):
        table.push([1, 2, 1], [[3e38, -3e38], [1, 2], [3e38, -3e38]], lr=0.1)
    spared.push([2], [[1, 2]], lr=0.1)
    for each in (table, spared):
        each.push([1, 2], noise(2, 2), lr=0.1)
    assert everything(table) == everything(spared)
    assert not client._session.lost


def test_each_client_of_a_group_hears_of_an_overflow_and_an_old_one_gets_an_error(px, serve):
    endpoint = serve().endpoint
    clients = [px.Client(endpoint, group="g", clients=2, rank=rank) for rank in range(2)]
    tables = [client.table(1, name="t", optimizer="sgd", init=0) for client in clients]
    tickets = [table.start_push([1], [[3e38]], lr=1) for table in tables]
    assert tables[0].count() == 1  # the failure is not this call's
    for ticket in tickets:
        with pytest.raises(px.InputError, match="overflowed"):
            ticket.wait()
    old = WireClient(endpoint, "config/paramux/key")
    old.open(1, "t")
    with pytest.raises(RuntimeError, match="overflowed"):
        old.push(1, [1, 1], [3e38, 3e38], 1.0)
    old.socket.close()
    assert everything(tables[1]) == {1: [0]}


def test_the_memory_of_a_job_that_has_ended_is_there_for_the_next_at_once(px, serve):
    endpoint, counts = serve("--max-memory", "60M", "--threads", 2).endpoint, []
    for _ in range(8):
        with px.Client(endpoint) as client:
            table, first = client.table(256), 0
            with pytest.raises(px.Error, match="max-memory"):  # noqa: PT012
                for first in range(0, 10**6, 500):
                    table.set(np.arange(first, first + 500), np.ones((500, 256)))
            counts.append(first)
    assert min(counts) > max(counts) / 2 > 2000
