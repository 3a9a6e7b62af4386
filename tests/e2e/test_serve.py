"""What serve answers to good and bad requests."""

import concurrent.futures
import json

import numpy as np
import pytest
from graphs import FLOAT, INT64, Net
from harness import ROOT, clicks, refusal, train, write
from served import JSON_SIZE, Client, Served, request_of
from served_kinds import KINDS, check_outputs, columns_of, predicted

ROW = {"user_id": [7], "item": ["item3"], "device": ["phone"], "price": [9.5]}


@pytest.fixture
def served(start):
    train("--data", clicks("train.csv", 1500), "--label", "clicked", "--epochs", 1)
    server = Served(start, "run", "--threads", 2, "--max-request-rows", 2000)
    yield server
    server.stop()


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_gives_what_the_commands_print(start, kind):
    flags, columns, wanted = KINDS[kind]()
    server = Served(start, "run", *flags)
    described = server.get("/v2/models/m")
    assert [it["name"] for it in described["inputs"]] == list(columns)
    assert all(len(np.unique(it)) > 1 for it in wanted.values() if it.dtype == float)
    for binary in (False, True):
        version, found = server.infer(columns, binary)
        check_outputs(found, wanted)
        assert [str(version)] == described["versions"]
        for it in described["outputs"]:
            assert list(found.pop(it["name"]).shape[1:]) == it["shape"][1:]
        assert not found
    server.stop()


def test_an_input_of_one_row_stands_for_all_and_a_request_may_span_batches(served):
    columns = columns_of("train.csv")
    rows = zip(columns["item"], columns["price"], strict=True)
    write("new.csv", ["user_id,device,item,price", *(f"7,phone,{a},{b}" for a, b in rows)])
    found = served.predict({**columns, "user_id": [7], "device": [[" phone "]], "other": [1, 2]})
    check_outputs({"p": found}, {"p": predicted("new.csv")[:, 0].astype(float)})
    assert served.predict({**ROW, "item": np.array([], str)}).shape == (0,)
    write("gaps.csv", ["user_id,item,device,price", "7,,phone,"])
    gaps = served.predict({**ROW, "item": [None], "price": [np.nan]})
    assert gaps == pytest.approx(float(predicted("gaps.csv")[0, 0]), rel=1e-8)


@pytest.mark.threaded
def test_each_reply_goes_to_whoever_asked_also_beside_bad_requests(served):
    columns, wanted = columns_of("train.csv"), predicted("train.csv")[:, 0].astype(float)

    def ask(number):
        client, dice = Client(served.address), np.random.default_rng(number)
        for _ in range(25):
            rows = dice.integers(1500, size=dice.choice([1, 3, 400]))
            picked = {name: values[rows] for name, values in columns.items()}
            if number % 4:
                assert client.predict(picked, True) == pytest.approx(wanted[rows], rel=1e-8)
                continue
            picked["price"][-1] = f"x{number}"
            why = client.refusal(*request_of(picked))
            assert f'row {len(rows)}: column "price": "x{number}" is not a number' in why

    with concurrent.futures.ThreadPoolExecutor(12) as pool:
        list(pool.map(ask, range(12)))
    counts = served.metrics()
    assert counts['paramux_serve_requests_total{code="200"}'] == 225
    assert counts['paramux_serve_requests_total{code="400"}'] == 75
    assert counts["paramux_serve_request_duration_seconds_count"] == 300


def changed(**fields):
    """A request whose input `price` has these fields; None leaves one out."""
    body = json.loads(request_of(ROW)[0])
    price = {**body["inputs"].pop(), **fields}
    body["inputs"].append({key: it for key, it in price.items() if it is not None})
    return json.dumps(body), {}


def test_a_bad_request_gets_a_message_that_names_its_input(served):
    good = served.predict(ROW)
    body, headers = request_of(ROW, True)
    cases = [
        (changed(name="prize"), 'lacks the input "price"; it has "prize"'),
        (changed(name="item"), 'the input "item" is given twice'),
        (changed(name=None), 'input 4: it has no "name"'),
        (changed(datatype=None), 'input "price": it has no "datatype"'),
        (changed(datatype="DOUBLE"), 'input "price": the datatype "DOUBLE" is none'),
        (changed(data=None), 'input "price": it has no "data"'),
        (changed(data=9.5), 'input "price": "data" must be an array'),
        (changed(data=[{}]), 'input "price": "data" holds an object'),
        (changed(data=[1, 2]), 'input "price": its shape has 1 items, but its data 2'),
        (changed(data=["9,5"]), 'row 1: column "price": "9,5" is not a number'),
        (changed(data=[float("nan")]), "send null for NaN"),
        (changed(shape=[-1]), 'input "price": the shape holds -1'),
        (changed(shape=[1, 2], data=[1, 2]), 'input "price": its shape has 2 values in a row'),
        (changed(shape=[2, 2], data=[[1, 2, 3], [4]]), 'the rows of "data" differ in length'),
        (changed(shape=[2, 1], data=[[1, 2]]), "rows of 1 items, but its data of 2"),
        (changed(shape=[2**31 - 1] * 4), 'input "price": its shape is too large'),
        (request_of({**ROW, "item": [*"ab"], "price": [1, 2, 3]}), '"price" has 3 rows, but "it'),
        (request_of({**ROW, "user_id": np.float32([2**24])}, True), "FP32 cannot hold an id"),
        (request_of({**ROW, "user_id": np.float32([2**25])}), "FP32 cannot hold an id"),
        (request_of({**ROW, "user_id": [2.0**60]}), "FP64 cannot hold an id"),
        (request_of(ROW, outputs=[{"name": "p"}]), 'no output "p"; it has "prediction"'),
        ((body[:-1], headers), 'input "price": its binary_data_size is 8, but only 7'),
        ((body + b"x", headers), "last 1 bytes belong to no input"),
        ((body, {}), "the body is not JSON"),
        ((body, {JSON_SIZE: "99999"}), "is 99999, but the body has"),
        (("", {}), "the body is not JSON"),
        (("[]", {}), "must be a JSON object"),
        (("{}", {}), 'has no "inputs"'),
        (('{"inputs": [], "inputs": []}', {}), '"inputs" is given twice'),
        (('{"x":' + "[" * 9999, {}), "nested more than 32 deep"),
    ]
    for request, message in cases:
        assert message in served.refusal(*request)
    many = request_of({**ROW, "item": ["a"] * 2001})
    assert "2001 rows, and the limit is 2000" in served.refusal(*many, status=413)
    vast = request_of({**ROW, "item": ["a"] * 2000, "device": ["x" * 300000]})
    assert '"device" in each row' in served.refusal(*vast, status=413)
    assert served.predict(ROW) == good


def test_the_protocols_other_paths(served):
    version = served.version()
    assert served.get("/v2")["extensions"] == ["binary_tensor_data"]
    assert served.get("/v2/health/live") == {"live": True}
    assert served.get("/v2/health/ready") == {"ready": True}
    assert served.get(f"/v2/models/m/versions/{version}/ready") == {"name": "m", "ready": True}
    request = request_of(ROW, id='"<\n', outputs=[{"name": "prediction"}])
    status, _, body = served.ask(f"/v2/models/m/versions/{version}/infer", *request)
    assert (status, json.loads(body)["id"]) == (200, '"<\n')
    why = served.refusal(*request, 404, f"/v2/models/m/versions/{version + 1}/infer")
    assert f"version {version} is" in why
    for path in ("/v2/models/mm/infer", "/v2/models/m/versions/x/infer", "/"):
        assert "POST to /v2/models/m/infer" in served.refusal(*request, 404, path)
    assert "takes POST" in served.refusal(None, status=405)


@pytest.mark.threaded
def test_values_on_which_an_operator_fails_cost_that_request_alone(start):
    net = Net()
    x, at = net.input("x", FLOAT, 3), net.input("at", INT64, 1)
    hidden = net.linear(x, 3, 3)
    looped = net.loop(2, hidden, lambda body, _, state: body.Add(state, body.Tanh(state)))
    picked = net.loop(
        1, net.ReduceSum(x, [1]), lambda body, _, __: body.GatherElements(looped, at, axis=1)
    )
    model = net.save(p=net.Sigmoid(net.Add(picked, net.GatherElements(hidden, at, axis=1))))
    arrays = {"x": np.eye(3, dtype="f4"), "at": np.arange(3)[:, None]}
    np.savez("train.npz", label=[0, 1, 0], **arrays)
    train("--model", model, "--data", "train.npz", "--epochs", 1)
    server = Served(start, "run", "--threads", 1)
    for bad, message in [
        ({"at": [[0], [3], [0]]}, "operator"),
        ({"at": [[0.5]]}, 'input "at": row 1: 0.5 is not a whole number'),
        ({"x": [[1, np.nan, 0]]}, 'input "x": row 1: an item is null, NaN or infinite'),
        ({"x": [[1.0, 0]]}, 'input "x": array "x" is'),
    ]:
        assert message in server.refusal(*request_of({**arrays, **bad}))
        check_outputs(
            server.infer(arrays)[1], {"prediction": predicted("train.npz")[:, 0].astype(float)}
        )
    assert server.metrics()['paramux_serve_switches_total{kind="full"}'] == 1
    server.stop()


def test_texts_mean_what_they_did_in_training_or_are_refused(start):
    lines = ["1,5;a|b;1.234,5;1", "2,5;c;7;0"] * 50
    data = write("train.csv", ["size;tags;price;label", *lines])
    train("--data", data, "--categorical", "size", "--list", "tags", "--epochs", 3, "--buckets", 0)
    server, wanted = Served(start), pytest.approx(predicted(data)[:2, 0].astype(float), rel=1e-8)
    row = {"size": ["1,5", "2.5"], "tags": [["a", "b"], ["c", "None"]], "price": ["1.234,5", "7"]}
    assert server.predict(row) == wanted
    assert server.predict({**row, "size": [1.5, 2.5], "tags": ["b|a", "c"]}, True) == wanted
    for change, message in [
        ({"price": ["1.234"]}, 'input "price": row 1: "1.234" could mean two things'),
        ({"tags": [["c"], ["a|b"]]}, 'input "tags": row 2: "a|b" could be one item or a list'),
    ]:
        assert message in server.refusal(*request_of({**row, **change}))
    server.predict({**row, "size": ["1.50"]})
    counts = server.metrics()
    assert [counts[f"paramux_serve_{it}_total"] for it in ("ids", "unknown_ids")] == [14, 1]
    server.stop()


def test_a_model_that_looks_across_its_batch_sees_one_request_alone(start):
    net = Net()
    x = net.input("x", FLOAT, 64)
    centred = net.Sub(x, net.ReduceMean(x, [0]))
    model = net.save(p=net.Sigmoid(net.linear(net.Tanh(net.linear(centred, 64, 512)), 512, 1)))
    np.savez("train.npz", label=[0, 1], x=np.eye(2, 64, dtype="f4"))
    train("--model", model, "--data", "train.npz", "--epochs", 1)
    server = Served(start, "run", "--threads", 1)

    def ask(number):
        client, rows = Client(server.address), {"x": np.full((256, 64), number, "f4")}
        return {client.predict(rows, True)[0] for _ in range(15)}

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert len(set().union(*pool.map(ask, range(6)))) == 1
    server.stop()


def test_what_cannot_be_served_is_refused_at_the_start():
    model = ROOT / "tests/fixtures/v6-fitted"
    for flags, message in [
        (["--from", "."], "If its job has yet to save one, add --wait"),
        (["--from", model, "--name", "a/b"], "cannot name a model"),
        (["--from", model, "--items", model / "data"], "has no vectors of queries and items"),
        (["--from", model, "--items", "-"], "cannot be a pipe"),
        (["--from", model, "--top", 3], "--top needs items"),
    ]:
        assert message in refusal("serve", "--listen", "127.0.0.1:0", *flags)
