"""Parquet, Arrow and ORC files and frames, against the same table as CSV and against pyarrow."""

import csv
import datetime
import decimal
import io
import math
import os
import pathlib
import random
import re
import resource
import shutil
import signal

import numpy as np
import pytest
from harness import (
    WORKER,
    await_step,
    command,
    digest,
    last_words,
    predict,
    refusal,
    run,
    summary,
    train,
)

JOB = ["--dim", 4, "--hidden", 8, "--epochs", 1]
START = datetime.datetime(2024, 3, 1, tzinfo=datetime.timezone.utc)


def make_table(pa, n_rows):
    dice = random.Random(n_rows)

    def column(kind, draw):
        return pa.array([draw() if dice.random() < 0.9 else None for _ in range(n_rows)], kind)

    def some(draw, count):
        return [draw() for _ in range(count)]

    place = pa.struct([("town", pa.string()), ("floor", pa.int8())])
    return pa.table(
        {
            "user_id": column(pa.uint64(), lambda: 2**64 - 1 - dice.randrange(90)),
            "item": column(pa.string(), lambda: dice.choice(["a,b", 'c"d', "é\nf", "g" * 300])),
            "shop": column(pa.string(), lambda: f"s{dice.randrange(9)}").dictionary_encode(),
            "visits": column(pa.int32(), lambda: dice.randrange(-5, 5000)),
            "price": column(pa.float64(), lambda: dice.lognormvariate(0, 4)),
            "score": column(pa.float32(), lambda: dice.gauss(0, 1) * 10 ** dice.randrange(-15, 9)),
            "cost": column(
                pa.decimal128(12, 3), lambda: decimal.Decimal(dice.randrange(-9999, 9999)) / 1000
            ),
            "member": column(pa.bool_(), lambda: dice.random() < 0.5),
            "at": column(
                pa.timestamp("us", "UTC"),
                lambda: START + datetime.timedelta(seconds=dice.uniform(0, 2e6)),
            ),
            "day": column(pa.date32(), lambda: datetime.date(1969, 12, dice.randrange(1, 31))),
            "tags": column(
                pa.list_(pa.int64()), lambda: some(lambda: dice.randrange(30), dice.randrange(4))
            ),
            "words": column(
                pa.list_(pa.string()), lambda: some(lambda: dice.choice("xyz") + " w", 2)
            ),
            "taste": column(pa.list_(pa.float32()), lambda: some(dice.random, 3)),
            "home": column(
                place, lambda: {"town": dice.choice(["Oslo", "Bonn"]), "floor": dice.randrange(9)}
            ),
            "label": pa.array([int(dice.random() < 0.3) for _ in range(n_rows)]),
        }
    )


def save_csv(table, name):
    """As pandas writes it."""
    flat = table.flatten()
    frame = flat.to_pandas(integer_object_nulls=True)
    for column in ("tags", "words", "taste"):
        if column in frame:
            frame[column] = flat[column].to_pylist()
    frame.to_csv(name, index=False)
    return name


@pytest.fixture
def table(pa):
    made = make_table(pa, 5000)
    save_csv(made, "table.csv")
    pa.parquet.write_table(made, "table.parquet", row_group_size=1300)
    return made


def write_stream(pa, table, name):
    with pa.ipc.new_stream(name, table.schema) as stream:
        stream.write_table(table, max_chunksize=700)


def without_dictionary(pa, table):
    """ORC has neither dictionaries nor unsigned integers."""
    for name in ("shop", "user_id"):
        at = table.schema.get_field_index(name)
        table = table.set_column(at, name, table[name].cast(pa.string()))
    return table


def test_a_table_gives_one_model_however_it_is_stored(pa, table):
    expected = train("--data", "table.csv", *JOB)
    for line in ("numeric (5): visits, price, score, cost, home.floor", "list (2): tags, words"):
        assert line in expected["log"]
    assert "vector (1): taste\n  time (2): at, day" in expected["log"]
    scores = predict("table.csv")
    parquet = pa.parquet.write_table
    ways = [
        lambda name: parquet(table, name, compression="none", row_group_size=97),
        lambda name: parquet(table, name, compression="zstd", data_page_version="2.0"),
        lambda name: parquet(table, name, compression="gzip", use_dictionary=False),
        lambda name: parquet(table, name, compression="brotli", write_page_checksum=True),
        lambda name: parquet(table, name, compression="lz4", use_deprecated_int96_timestamps=True),
        lambda name: pa.feather.write_feather(table, name),
        lambda name: write_stream(pa, table, name),
        lambda name: pa.orc.write_table(without_dictionary(pa, table), name, stripe_size=1 << 14),
    ]
    for number, save in enumerate(ways):
        save(name := f"stored-{number}")
        assert predict(name) == scores, number
        assert digest("--data", name, *JOB, out="other") == expected["model_digest"], number
    assert predict("table.csv", "other") == scores


@pytest.mark.threaded
def test_threads_ranks_and_parts_change_no_bit(pa, table):
    os.mkdir("parts")
    for number, (first, count) in enumerate([(0, 2100), (2100, 0), (2100, 2900)]):
        pa.parquet.write_table(table.slice(first, count), f"parts/{number}.parquet")
    pathlib.Path("parts/_SUCCESS").touch()
    job = [*JOB, "--eval-split", 0.2]
    alone = digest("--data", "table.csv", *job)
    assert digest("--data", "parts", *job, "--threads", 4) == alone
    together = digest("--data", "table.csv", *job, workers=3)
    for name in ("parts", "table.parquet"):
        assert digest("--data", name, *job, "--threads", 2, workers=3) == together


def test_a_stopped_run_resumes_with_other_row_groups(pa, table, start):
    job = [*JOB[:4], "--epochs", 6, "--batch-size", 8, "--loop-steps", 10]
    worker = start(command("train", "--data", "table.parquet", *job, "--out", "run"))
    await_step(worker, 10)
    worker.send_signal(signal.SIGUSR1)
    last_words(worker, status=75)
    pa.parquet.write_table(table, "table.parquet", row_group_size=333, compression="zstd")
    assert "resuming at" in run(command("train", "run/job.yaml", "--resume")).stderr
    assert summary()["model_digest"] == digest("--data", "table.csv", *job, out="text")


@pytest.mark.optimised_only
def test_frames_and_dicts_are_scored_like_the_file(pa, px, table):
    train("--data", "table.csv", *JOB)
    wanted = np.array(predict("table.csv"), float)
    frame = table.to_pandas(integer_object_nulls=True)
    at = table.schema.get_field_index("item")
    views = table.set_column(at, "item", table["item"].cast(pa.string_view()))
    rows = table.drop(["label"]).to_pylist()
    with px.Predictor("run") as model:
        for given in (table, views, frame, frame.set_index("shop"), table.to_pydict(), rows):
            np.testing.assert_allclose(model.predict(given), wanted, rtol=1e-6)
        sparse = [{key: it for key, it in row.items() if it is not None} for row in rows]
        np.testing.assert_allclose(model.predict(sparse), wanted, rtol=1e-6)
        np.testing.assert_allclose(model.predict(table.slice(77, 9)), wanted[77:86], rtol=1e-5)
        np.testing.assert_allclose(model.predict(rows[5]), wanted[5:6], rtol=1e-5)
        stored = pathlib.Path("table.parquet").read_bytes()
        np.testing.assert_allclose(model.predict(stored), wanted, rtol=1e-6)
        assert len(model.predict(table.slice(0, 0))) == 0
        with pytest.raises(px.InputError, match="has a list, but the column takes one category"):
            model.predict({**rows[0], "item": ["a", "b"]})
        with pytest.raises(px.InputError, match='lacks column "price"'):
            model.predict(frame.drop(columns="price"))
        with pytest.raises(px.InputError, match='row 1: column "price": "dear" is not a number$'):
            model.predict({**rows[0], "price": "dear"})


@pytest.mark.optimised_only
def test_one_row_of_plain_values_is_scored_or_refused_like_its_arrow_table(pa, px):
    from paramux._tables import as_arrow, as_row

    ids = ["a", "7", "true", "1e-05", "0.00001", "0.1", "-3", "é", str(2**64), ""]
    columns = {"id": ids * 20, "x": np.arange(200) / 3, "label": [1, 0, 0] * 66 + [1, 0]}
    pa.parquet.write_table(pa.table(columns), "a.parquet")
    train("--data", "a.parquet", *JOB)

    def outcome(rows):
        try:
            return model.predict(rows).tolist()
        except px.InputError as error:
            return str(error)

    plain = [*ids, " a ", "g" * 300, 7, 7.0, -3, 2**64, True, False, None, math.nan, math.inf, 1e-5]
    plain += [0.1, 1e17, np.float64(0.1), np.int64(7), np.str_("a")]
    others = [np.float32(0.1), "a\0", ["a", "b"], b"a", START]
    with px.Predictor("run") as model:
        rows = [{"id": "a", "x": 2, name: it} for it in plain + others for name in ("id", "x")]
        rows += [{"X": 2, 3: 4, " ID ": "a"}, {"id": "a"}, {"id": "a", "x": 2, "n" * 300: 1}, {}]
        assert all(map(as_row, rows[: 2 * len(plain)]))
        for row in rows:
            lists = {name: [it] for name, it in row.items()}
            arrays = {name: np.array(it) for name, it in lists.items() if type(it[0]) is not list}
            for given in (row, [row], lists, arrays, {**lists, "x": 2}):
                assert outcome(given) == outcome(as_arrow(given)), given
        assert len({str(outcome(row)) for row in rows}) > len(plain)


def test_strings_of_digits_are_ids_and_pandas_index_is_left_out(pa):
    rows = range(200)
    frame = pa.table({"a": [str(i % 7) for i in rows], "label": [i % 2 for i in rows]}).to_pandas()
    frame.sample(frac=1, random_state=0).to_parquet("a.parquet")
    log = train("--data", "a.parquet")["log"]
    assert "categorical (1): a\n  ignored (1): __index_level_0__" in log
    assert "numeric (1): a" in train("--data", "a.parquet", "--numeric", "a")["log"]


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_folders_with_keys_are_columns(pa, table, kind):
    towns = ["New York", "a/b", None]
    table = table.select(["user_id", "price", "label"])
    parts = [table.slice(1000 * i, 1000) for i in range(3)]
    folders = ["New%20York", "a%2Fb", "__HIVE_DEFAULT_PARTITION__"]
    save = pa.parquet.write_table if kind == "parquet" else save_csv
    for number, (part, folder) in enumerate(zip(parts, folders, strict=True)):
        os.makedirs(path := f"lr=1/logs/shift={number}/town={folder}")
        save(part, f"{path}/part")
    whole = pa.concat_tables(
        part.append_column("shift", [[number] * 1000]).append_column(
            "town", pa.array([towns[number]] * 1000, pa.string())
        )
        for number, part in enumerate(parts)
    )
    expected = digest("--data", save_csv(whole, "whole.csv"), *JOB)
    scores = predict("whole.csv")
    for data in (["lr=1/logs"], ["lr=1/logs/*/*/part"], [f"lr=1/logs/shift={i}" for i in range(3)]):
        assert digest("--data", *data, *JOB) == expected
    assert predict("lr=1/logs/shift=1/town=a%2Fb/part") == scores[1000:2000]
    split = train("--data", "lr=1/logs", "--eval-after", "shift=2", *JOB)
    assert split["eval"]["rows"] == 1000


def test_files_that_do_not_belong_together(pa, table):
    assert "not both at once" in refusal("train", "--data", "table.csv", "table.parquet")
    pa.parquet.write_table(table.drop(["price"]), "narrow")
    log = train("--data", "narrow", "table.parquet", *JOB)["log"]
    assert 'warning: column "price" is not read, because the first training file lacks it' in log
    assert re.search(
        'lacks column "price".*\n.*--ignore', refusal("train", "--data", "table.parquet", "narrow")
    )


@pytest.mark.parametrize("log", ["data/_delta_log/0.json", "metadata/v1.metadata.json"])
def test_a_table_with_a_log_draws_a_warning(table, log):
    for path in map(pathlib.Path, (log, "data/part=1/a")):
        path.parent.mkdir(parents=True)
        shutil.copy("table.parquet", path)
    for data in ("data", "data/part=1", "data/p*/*"):
        assert "Delta Lake, Iceberg or Hudi" in run(command("inspect", data)).stderr


@pytest.mark.parametrize("first", [10**14, 2 * 10**15, 3 * 10**16])
def test_long_ids_that_pandas_keeps_as_floats(pa, first):
    ids = [None, *(float(first + 10 * (i % 40)) for i in range(299))]
    table = pa.table({"user_id": ids, "label": [i % 3 % 2 for i in range(300)]})
    pa.parquet.write_table(table, "a")
    job = [*JOB, "--categorical", "user_id"]
    assert digest("--data", "a", *job) == digest("--data", save_csv(table, "b"), *job)


def test_a_first_file_of_empty_lists_does_not_decide_their_type(pa):
    pa.parquet.write_table(pa.table({"v": [[], []], "label": [0, 1]}), "a")
    pa.parquet.write_table(pa.table({"v": [[0.5, 1.5], [2.5, 0.1]] * 9, "label": [0, 1] * 9}), "b")
    assert "vector (1): v" in train("--data", "a", "b")["log"]


def test_a_column_of_another_type_is_refused_until_it_is_ignored(pa, table):
    maps = pa.array([[("k", 1)]] * len(table), pa.map_(pa.string(), pa.int8()))
    nested = pa.array([{"deep": [[1]], "too": [{"a": 1}]}] * len(table))
    wider = table.add_column(0, "extra", maps).add_column(3, "more", nested)
    expected = digest("--data", "table.csv", *JOB)
    scores = predict("table.csv")
    for save in (pa.parquet.write_table, pa.feather.write_feather, pa.orc.write_table):
        save(without_dictionary(pa, wider), "wide")
        assert 'column "extra" has the type map' in refusal("train", "--data", "wide")
        message = refusal("train", "--data", "wide", "--ignore", "extra")
        assert 'column "more.deep" has the type list<list<int64>>' in message
        train("--data", "wide", "--ignore", "extra,more", *JOB, out="wide-run")
        assert predict("wide") == scores
    assert summary()["model_digest"] == expected


def damage_column(pa, path, column):
    chunk = pa.parquet.read_metadata(path).row_group(0).column(column)
    stored = bytearray(pathlib.Path(path).read_bytes())
    stored[chunk.data_page_offset + chunk.total_compressed_size // 2] ^= 1
    pathlib.Path(path).write_bytes(stored)


def test_checksums_are_verified_in_the_columns_that_are_read(pa, table):
    plain = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    pa.parquet.write_table(table, "a.parquet", **plain)
    damage_column(pa, "a.parquet", table.schema.get_field_index("price"))
    for workers in (0, 2):
        message = refusal("train", "--data", "a.parquet", workers=workers)
        assert "a.parquet is damaged" in message
        assert "checksum" in message
    job = [*JOB, "--ignore", "price"]
    assert digest("--data", "a.parquet", *job) == digest("--data", "table.csv", *job)


def test_a_cut_file_is_an_error(pa, table):
    for save in (pa.parquet.write_table, pa.feather.write_feather, pa.orc.write_table):
        save(without_dictionary(pa, table), "whole")
        stored = pathlib.Path("whole").read_bytes()
        for size in (len(stored) // 2, len(stored) - 3):
            pathlib.Path("cut").write_bytes(stored[:size])
            assert "cut is damaged or cut off" in refusal("train", "--data", "cut")


def test_a_bad_row_is_named_and_can_be_skipped(pa):
    vectors = [[0.5, i / 7] for i in range(900)]
    labels = [i % 2 for i in range(900)]
    pa.parquet.write_table(pa.table({"v": vectors, "label": labels}), "a")
    odd = pa.table(
        {"v": [*vectors[:700], [1.5], *vectors[700:]], "label": labels[:701] + labels[700:]}
    )
    pa.parquet.write_table(odd, "b", row_group_size=100)
    message = refusal("train", "--data", "a", "b")
    assert (
        'b: row 701: column "v": this list of floats has 1, but the column is a vector of 2'
        in message
    )
    assert digest("--data", "b", "--skip-bad-rows", 1) == digest("--data", "a")


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))


@pytest.mark.optimised_only
@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("long text", "the row is longer than 16 MB"),
        ("long list", "more than 1000000 ids"),
        ("repeated text", "1 GB and 1000 times its size"),
        ("many rows", "1 GB and 1000 times its size"),
    ],
)
def test_a_small_file_that_expands_is_refused(pa, kind, message):
    zeros = np.zeros(1 << 24, np.int8)
    values = {
        "long text": lambda: pa.array(["x" * (20 << 20)]),
        "long list": lambda: pa.ListArray.from_arrays([0, 2_000_000], zeros[:2_000_000]),
        "repeated text": lambda: pa.DictionaryArray.from_arrays(zeros[:9999], ["x" * (1 << 20)]),
        "many rows": lambda: pa.array(zeros),
    }[kind]()
    table = pa.table({"a": values, "label": zeros[: len(values)]})
    options = {"compression": "zstd", "store_schema": False, "write_statistics": False}
    if kind == "many rows":
        options["max_rows_per_page"] = len(zeros)
    with pa.parquet.ParquetWriter("small", table.schema, **options) as writer:
        for _ in range(14 if kind == "many rows" else 1):
            writer.write_table(table, row_group_size=len(zeros))
    assert os.path.getsize("small") < 1 << 20
    done = run(command("train", "--data", "small", "--threads", 2), 2, preexec_fn=cap_memory)
    assert message in done.stderr


@pytest.mark.optimised_only
def test_a_batch_that_would_fill_the_memory_is_refused(pa):
    zeros = np.zeros(40_000_000, np.int64)
    table = pa.table({"a": zeros, "label": zeros})
    pa.feather.write_feather(table, "small", compression="zstd", chunksize=len(zeros))
    assert os.path.getsize("small") < 1 << 20
    done = run(command("train", "--data", "small"), 2, preexec_fn=cap_memory)
    assert "small expands past the limit of 256 MB of memory for one batch" in done.stderr


def test_without_the_module_one_line_says_what_to_install(table):
    os.mkdir("bin")
    shutil.copy(WORKER, "bin")
    first = run(["bin/paramux-worker", "train", "--data", "table.parquet"], 2).stderr.split("\n")[0]
    assert "is Parquet, which needs paramux's Arrow module: run scripts/install-arrow.sh" in first
    run(["bin/paramux-worker", "train", "--data", "table.csv", *JOB])


def agrees(printed, value):
    """Whether --carry printed what pyarrow read."""
    printed = printed[1:] if printed[:2] in ("'=", "'+", "'-", "'@") else printed
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return printed == ""
    if isinstance(value, list):
        items = printed[1:-1].split(", ") if value else []
        return len(items) == len(value) and all(map(agrees, items, value))
    if isinstance(value, bytes | str):
        stored = value if isinstance(value, bytes) else value.encode()
        return printed.encode("latin-1") == stored.strip(b" \t\r")
    if isinstance(value, float):
        return float(printed) == value or np.float32(printed) == np.float32(value)
    return printed == str(value).lower() if isinstance(value, bool) else printed == str(value)


def test_public_files_give_pyarrows_values(pa, real_data):
    n_compared = 0
    for path in sorted((real_data / "parquet").glob("*.parquet")):
        table = pa.parquet.read_table(path, coerce_int96_timestamp_unit="us")
        while any(pa.types.is_struct(it) for it in table.schema.types):
            table = table.flatten()
        for label in (0, 1):
            os.makedirs(f"{path.stem}/label={label}/constant=a")
            shutil.copy(path, f"{path.stem}/label={label}/constant=a")
        job, ignored = ["--data", path.stem, "--model", "lr", "--epochs", 1], []
        for field in table.schema:
            item = getattr(field.type, "value_type", None)
            if pa.types.is_map(field.type) or (item and pa.types.is_nested(item)):
                flags = ["--ignore", ",".join(ignored)] if ignored else []
                assert f'column "{field.name}" has the type ' in refusal("train", *job, *flags)
                ignored.append(field.name)
        train(*job, *(["--ignore", ",".join(ignored)] if ignored else []))
        table = table.drop(ignored)
        carry = ["--carry", ",".join(["constant", *table.column_names])]
        words = command("predict", "--from", "run", "--data", f"{path.stem}/label=0", *carry)
        run(["sh", "-c", 'exec "$@" >out', "-", *words])
        text = pathlib.Path("out").read_bytes().decode("latin-1")
        rows = list(csv.reader(io.StringIO(text.replace("\0", "\u2400"), newline="")))
        assert len(rows) == len(table), path
        for at, column in enumerate(table.columns, 1):
            for row, value in zip(rows, column, strict=True):
                try:
                    wanted = value.as_py()
                except OverflowError:  # Python's years end at 9999
                    continue
                assert agrees(row[at].replace("\u2400", "\0"), wanted), (path, at, row[at], wanted)
                n_compared += 1
    assert n_compared > 100_000
