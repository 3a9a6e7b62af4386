"""The Python package with NumPy, on the library that was built. PyTorch is in tests/optional."""

import concurrent.futures
import gzip
import os
import pathlib
import pickle
import signal
import sys
import threading

import numpy as np
import pytest
from graphs import FLOAT, Net
from harness import (
    LIMIT,
    ROOT,
    WORKER,
    last_words,
    predict,
    refusal,
    run,
    train,
    wait_for,
    write,
)
from wire_client import WireClient

pytestmark = pytest.mark.optimised_only  # a sanitizer's library does not load into plain Python

KEYS = np.array([-(2**63), -1, 0, 7, 2**63 - 1])


def everything(table):
    return {int(k): row.tolist() for page in table.scan() for k, row in zip(*page, strict=True)}


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def test_pushes_follow_adagrad_with_keys_in_any_order_on_several_servers(px, serve):
    with px.Client([serve().endpoint for _ in range(3)]) as client:
        table = client.table(3, init=0.5)
        keys = np.concatenate([KEYS, np.arange(100, 300)])
        weights, squares = table.pull(keys), np.zeros((len(keys), 3))
        assert 0.4 < np.abs(weights).max() <= 0.5
        assert table.count() == 0
        assert not table.pull(keys, zeros=True).any()
        for step in range(5):
            picked = np.random.default_rng(step).integers(len(keys), size=(20, 9))
            gradients, summed = noise(20, 9, 3, seed=step), np.zeros_like(squares)
            np.add.at(summed, picked, gradients / 4)
            squares += summed**2
            weights = weights - 0.1 * summed / (np.sqrt(squares) + 1e-10)
            pulled = table.push_pull(keys[picked], gradients, keys, lr=0.1, weight=4)
            np.testing.assert_allclose(pulled, weights, atol=1e-6)
        assert table.count() == squares.any(1).sum()
        assert (table.pull(np.uint64(2**64 - 1)) == pulled[1]).all()


def test_large_transfers_and_scans_lose_no_row(px, serve):
    with px.Client([serve().endpoint, serve().endpoint]) as client:
        table, keys, rows = client.table(64), np.arange(70000) * 977, noise(70000, 64)
        table.set(keys, rows)
        assert (table.pull(keys[::-1]) == rows[::-1]).all()
        found, values = (np.concatenate(part) for part in zip(*table.scan(), strict=True))
        assert (np.sort(found) == keys).all()
        assert (values[found.argsort()] == rows).all()


def test_unique_lists_each_key_once(px):
    keys = np.random.default_rng(0).choice(KEYS, (30, 4)).T
    distinct, places = px.unique(keys)
    assert sorted(distinct) == sorted(KEYS)
    assert (distinct[places] == keys).all()
    assert [len(it) for it in px.unique([])] == [0, 0]


def test_any_number_of_tickets_may_wait_or_be_forgotten(px):
    with px.Client() as client:
        table = client.table(1, optimizer="sgd", init=0)
        table.set([1], [[5]])
        early = table.start_pull([1])
        for _ in range(100):
            table.start_push([2], [[1]], lr=1)
        assert table.count() == 2
        assert (early.done(), early.wait(), table.pull([2])) == (True, 5, -100)


@pytest.mark.parametrize(("asynchronous", "expected"), [(False, -2), (True, -8)])
def test_a_group_averages_in_step_or_pushes_alone(px, asynchronous, expected):
    place = {"group": "g", "clients": 2, "asynchronous": asynchronous, "key": "ab" * 32}
    with px.Server(key=place["key"]) as server:
        clients = [px.Client(server.endpoint, rank=rank, **place) for rank in range(2)]
        first, second = (client.table(1, optimizer="sgd", init=0) for client in clients)
        ticket = first.start_push([7], [[8]], lr=1)
        first.pull([7])  # its reply follows the push's arrival
        assert asynchronous or not ticket.done()
        second.push([7], [[0]], lr=1, weight=3)
        ticket.wait()
        assert first.pull([7]) == second.pull([7]) == expected
        for client in clients:
            client.close()


def test_a_waiting_call_lets_other_threads_run_and_names_a_client_that_fails(px, serve):
    endpoint = serve().endpoint
    first, second = (px.Client(endpoint, group="g", rank=rank, clients=2) for rank in range(2))
    table = first.table(1)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        waiting = pool.submit(table.push, [1], [[1]], lr=1)
        with pytest.raises(ZeroDivisionError), second:
            second.table(1).pull([1 // 0])
        with pytest.raises(px.Unreachable, match="worker 1 stopped"):
            waiting.result(LIMIT)


def test_threads_can_share_a_client(px):
    with px.Client() as client:
        table = client.table(1, optimizer="sgd", init=0)

        def work():
            for _ in range(100):
                table.push([1], [[1]], lr=1)

        threads = [threading.Thread(target=work) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert table.pull([1]) == -400


def test_named_tables_are_shared_kept_and_dropped(px, serve):
    server, other = serve(), serve()
    with px.Client(server.endpoint) as client:
        client.table(5).set([1], noise(1, 5))
        client.table(2, name="a b", optimizer="adam").set([3], [[1, 2]])
    with px.Client(server.endpoint) as client:
        with pytest.raises(px.InputError, match="other settings: its optimizer differs"):
            client.table(2, name="a b")
        with pytest.raises(px.InputError, match='no table "c"'):
            client.table(name="c")
        with pytest.raises(px.InputError, match="another list of servers"):
            px.Client([server.endpoint, other.endpoint]).table(name="a b")
        table = client.table(name="a b")
        assert (table.dim, everything(table)) == (2, {3: [1, 2]})
        wire = WireClient(server.endpoint, "config/paramux/key")
        assert (wire.open(1, "a b"), wire.pull(1, [3])) == (2, [1, 2])
        wire.close()
        assert [(it["name"], it["rows"]) for it in server.status()["tables"]] == [("a b", 1)]
        table.drop()
        assert server.status()["tables"] == []
        with pytest.raises(px.InputError, match="dropped"):
            table.pull([3])
        for _ in range(300):  # those that nothing refers to are dropped
            client.table(1)


def test_a_loaded_table_trains_on_as_if_it_had_never_stopped(px, serve):
    def step(table, seed):
        table.push(KEYS[seed % 2 :], noise(5 - seed % 2, 4, seed=seed), lr=0.1)

    table = px.Client().table(4, optimizer="adam")
    for seed in range(3):
        step(table, seed)
        table.save("saved")
    table.set([9], noise(1, 4))
    table.save("saved")
    assert len(os.listdir("saved/checkpoints")) == 1
    assert run([WORKER, "inspect", "saved"]).stdout.split("\n")[1].split()[1:4] == [
        "full",
        "0",
        "6",
    ]
    with px.Client([serve().endpoint, serve().endpoint]) as client:
        loaded = client.table(4, name="t", optimizer="adam")
        loaded.set([12345], noise(1, 4))
        loaded.load("saved")
        for each in (table, loaded):
            step(each, 3)
        assert everything(loaded) == everything(table)


def test_saved_tables_of_format_3_still_load(px):
    table = px.Client().table(2)
    table.load(ROOT / "tests/fixtures/v3-table")
    assert everything(table) == {-1: [0.5, 2.5], 7: [2.5, 3.5]}
    table.push([7], [[4, 4]], lr=1)  # its sum of squares was 9
    np.testing.assert_allclose(table.pull(7), [1.7, 2.7], atol=1e-6)


def test_saving_and_loading_never_destroy_anything(px, job):
    rows = train(*job, "--model", "fm", "--dim", 3)["table_rows"]
    table = px.Client().table(4)
    table.load("run")
    assert table.count() == rows
    with pytest.raises(px.InputError, match="is a training run"):
        table.save("run")
    table.save("saved")
    assert "no model" in refusal("predict", "--from", "saved", "--data", "train.csv")
    with pytest.raises(px.InputError, match="dim 4, and this table of dim 2"):
        table.client.table(2).load("saved")
    (path,) = pathlib.Path("saved").glob("checkpoints/*/rows-0")
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    before = everything(table)
    for folder, cause in [("saved", "rows-0 is damaged"), ("nowhere", "no saved table")]:
        with pytest.raises(px.InputError, match=cause):
            table.load(folder)
    assert everything(table) == before


def test_bad_input_is_named_and_the_client_goes_on(px):
    client = px.Client()
    table = client.table(2)
    for cause, call in {
        "dim must be": lambda: client.table(-1),
        "not 70000": lambda: client.table(70000),
        'optimizer: "rmsprop" is not one of': lambda: client.table(2, optimizer="rmsprop"),
        'unknown option "colour"': lambda: client.table(2, colour=1),
        "must be integers": lambda: table.pull([1.5]),
        r"the keys need \(1, 2\)": lambda: table.push([1], [1, 2], lr=1),
        "gradient of key -4 is NaN": lambda: table.push([3, -4], [[0, 0], [np.nan, 0]], lr=1),
        "learning rate is -1": lambda: table.push([1], [[1, 2]], lr=-1),
        "not an endpoint": lambda: px.Client("nonsense"),
        "a group to name them": lambda: px.Client(clients=2),
        "64 hexadecimal": lambda: px.Server(key="secret"),
        "holds no saved model": lambda: px.Predictor("nowhere"),
    }.items():
        with pytest.raises(px.InputError, match=cause):
            call()
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(table)
    assert (table.count(), table.pull([]).shape) == (0, (0, 2))
    client.close()
    with pytest.raises(px.InputError, match="closed"):
        table.pull([1])


def test_a_lost_server_and_a_wrong_key_are_exceptions(px, serve):
    server = serve()
    with pytest.raises(px.Unreachable, match="refused the key"):
        px.Client(server.endpoint, key="00" * 32)
    table = px.Client(server.endpoint).table(1)
    server.kill()
    with pytest.raises(px.Unreachable, match="closed the connection"):
        table.pull([1])
    table.client.close()


@pytest.mark.parametrize("call", ["table.push([1], [[1]], lr=1)", "table.count()"])
def test_ctrl_c_ends_a_wait(px, serve, start, call):
    server = serve()
    script = f"""import paramux, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
table = paramux.Client("{server.endpoint}", group="g", clients=2, timeout=1000).table(1)
table.start_push([1], [[1]], lr=1)
print(flush=True)
{call}"""
    process = start([sys.executable, "-c", script])
    assert process.stdout.readline()
    assert server.status()["jobs"]
    process.send_signal(signal.SIGINT)
    assert last_words(process, -signal.SIGINT).endswith("KeyboardInterrupt\n")
    wait_for(lambda: not server.status()["jobs"])


def test_ctrl_c_ends_the_wait_of_one_row_for_a_frozen_server(px, serve, job):
    train(*job, "--model", "lr", "--epochs", 1)
    server = serve()
    script = f"""import os, paramux, signal
model = paramux.Predictor("run", "{server.endpoint}", timeout=1000)
text = "".join(open("train.csv").readlines()[:2])
signal.signal(signal.SIGALRM, signal.default_int_handler)
os.kill({server.process.pid}, signal.SIGSTOP)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    while True:
        model.predict(text)
except KeyboardInterrupt:
    os.kill({server.process.pid}, signal.SIGCONT)
    print(len(model.predict(text)))"""
    assert run([sys.executable, "-c", script]).stdout == "1\n"


def test_only_a_long_prediction_starts_a_thread(px, job, monkeypatch):
    train(*job, "--model", "lr", "--epochs", 1)
    header, *lines = pathlib.Path("train.csv").read_text().splitlines(keepends=True)
    started, start = [], threading.Thread.start
    with px.Predictor("run") as model:
        monkeypatch.setattr(threading.Thread, "start", lambda it: (started.append(it), start(it)))
        few = model.predict([header, *lines[:9]])
        assert not started
        assert model.predict([header, *lines * 9])[:9].tolist() == few.tolist()
        assert len(started) == 1


def test_a_forked_child_is_refused_and_does_no_harm(px):
    script = """import os, paramux, sys
server = paramux.Server()
table = paramux.Client(server.endpoint).table(1, name="t")
table.set([1], [[5]])
if not os.fork():
    try:
        table.pull([1])
    except paramux.InputError as error:
        print(error, paramux.Client(server.endpoint).table(name="t").pull([1]))
    sys.exit()
assert os.wait()[1] == 0
print(table.pull([1]))"""
    child, parent = run([sys.executable, "-c", script]).stdout.splitlines()
    assert "before a fork" in child
    assert child.endswith(parent)
    assert parent == "[[5.]]"


@pytest.mark.parametrize(
    "name", ["v1-deepfm-csv", "v1-fm-libsvm", "v1-mlp-idx", "v1-lr-regression", "v4-imported"]
)
def test_a_predictor_gives_what_the_command_prints(px, name):
    model = ROOT / "tests/fixtures" / name
    printed = [line.split(",") for line in predict(model / "data", model)]
    with px.Predictor(model) as predictor:
        values = predictor.predict((model / "data").read_bytes())
        if predictor.classes:
            assert [predictor.classes[i] for i in values.argmax(1)] == [it.pop(0) for it in printed]
        np.testing.assert_allclose(values.ravel(), np.float64(printed).ravel(), rtol=1e-8)


def test_a_predictor_takes_the_bytes_of_an_npz(px):
    net = Net()
    net.save(scores=net.linear(net.input("x", FLOAT, 2), 2, 1))
    x = np.random.default_rng(0).normal(size=(40, 2))
    np.savez_compressed("rows.npz", x=x, label=x[:, 0] > 0)
    train("--model", "net.onnx", "--data", "rows.npz")
    data = pathlib.Path("rows.npz").read_bytes()
    with px.Predictor("run") as predictor:
        np.testing.assert_allclose(predictor.predict(data), np.float64(predict("rows.npz")), 1e-8)
        with pytest.raises(px.InputError, match="^the input is cut off"):
            predictor.predict(data[:-30])


def test_a_predictor_serves_many_calls_and_survives_a_bad_row(px, job, serve):
    train(*job)
    printed = np.float64(predict("train.csv"))
    header, *rows = pathlib.Path("train.csv").read_text().splitlines()
    with px.Predictor("run", serve().endpoint) as predictor:
        with pytest.raises(px.InputError, match="^the input:3: "):
            predictor.predict([header, rows[0], rows[1] + ",1,2"])
        for given, expected in [
            ([header, rows[5]], printed[5:6]),
            (rows[:2], printed[:2]),
            (gzip.compress("\n".join([header, *rows]).encode()), printed),
            (header, []),
            ("", []),
        ]:
            np.testing.assert_allclose(predictor.predict(given), expected, rtol=1e-5)


@pytest.fixture
def cities(px):
    rows = [f"u{i % 7},{i % 5},c{i % 3},{i % 3 % 2}" for i in range(200)]
    train("--data", write("cities.csv", ["user,size,city,label", *rows]), "--label", "label")
    with px.Predictor("run") as predictor:
        yield predictor


def test_a_predictor_warns_of_items_that_do_not_get_one_score_each(px, cities):
    for items, cause in [
        (["u1,2,c0", "", "u2,3,c1"], r"rows\[1\] is blank"),
        (["user,size,city", " ", "u2,3,c1"], r"rows\[1\] is blank"),
        (["", "u2,3,c1"], r"rows\[0\] is blank"),
        (["u1,2,a\nb", "u2,3,c1"], r"rows\[0\] holds a newline"),
        (["u2,3,c1\n", "u1,2,a\nb\n"], r"rows\[1\] holds a newline"),
        (["u1,2,a\nb", "", "u2,3,c1"], r"rows\[0\] holds a newline"),  # the count is right
        (['u1,2,a;"b\nc"', "u2,3,c1"], r"rows\[0\] holds a newline"),
    ]:
        with pytest.warns(UserWarning, match=cause):
            scores = cities.predict(items)
        np.testing.assert_array_equal(
            scores, cities.predict("\n".join(it.rstrip("\n") for it in items))
        )
    with pytest.raises(px.InputError, match="never closes"):
        cities.predict(['u1,2,"a', "u2,3,c1"])
    with pytest.warns(UserWarning, match=r"rows\[1\] to rows\[2\] are scored as one"):
        assert len(cities.predict(["u1,2,c0", 'u1,2,"a', 'u2,3,b"'])) == 2


@pytest.mark.filterwarnings("error:paramux")
@pytest.mark.parametrize("separator", ",;")
def test_a_predictor_takes_the_lines_of_a_file(cities, separator):
    records = ["user,size,city", 'u1,2,"a ""b""\n\nc, d"', 'u2,3,5" tall', "u3,4,c1"]
    records = [it.replace(",", separator) for it in records]
    text = "\n".join(records) + "\n\n\n"
    wanted = cities.predict(text)
    assert len(wanted) == 3
    pathlib.Path("gap.csv").write_text(text.replace("tall", "tall\n").rstrip())
    with open("gap.csv") as file:
        for lines in (records, text.split("\n"), f"\n{text}".splitlines(), file):
            np.testing.assert_array_equal(cities.predict(lines), wanted)


def test_an_empty_item_is_a_record_in_a_table_of_one_column(px):
    rows = [f"c{i % 3},{i % 3 % 2}" for i in range(200)]
    train("--data", write("cities.csv", ["city,label", *rows]), "--label", "label")
    with px.Predictor("run") as predictor:
        assert len(predictor.predict(["city", "c0", "", "c1"])) == 3
