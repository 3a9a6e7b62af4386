"""However a tool writes a table, it gives the plain file's model or a message with the cause."""

import datetime
import pathlib
import random
import re
import struct

import numpy as np
import pytest
import xxhash
from harness import ROOT, command, digest, predict, refusal, run, train, write

JOB = ["--model", "lr", "--epochs", 1]
DICE = random.Random(5)
NAMES = ["user", "town", "price", "label"]
ROWS = [
    [
        str(DICE.randrange(30)),
        DICE.choice(["Oslo", "Bonn"]),
        f"{DICE.random() * 90:.2f}",
        str(i % 3 % 2),
    ]
    for i in range(240)
]


def table(name, rows=ROWS, separator=",", names=NAMES):
    return write(name, map(separator.join, [names, *rows] if names else rows))


def with_column(at, values):
    """ROWS, with values(row number, old value) in one column."""
    return [[*row[:at], values(i, row[at]), *row[at + 1 :]] for i, row in enumerate(ROWS)]


def model_of(name, *flags):
    """The digest, and the predictions on the file itself."""
    return digest("--data", name, *JOB, *flags), predict(name)


def test_words_for_null_and_infinity_in_a_column_of_numbers():
    words = [
        "\\N",
        "None",
        "NONE",
        "#N/A",
        ".",
        "-",
        "inf",
        "-Infinity",
        "+INF",
        "<NA>",
        "NaT",
        "nil",
        "#DIV/0!",
        "-nan",
        "(null)",
        "∞",
        "1.#INF",
    ]
    gaps = model_of(table("a", with_column(2, lambda i, it: it if i % 4 else "")))
    spelt = with_column(2, lambda i, it: it if i % 4 else words[i // 4 % len(words)])
    assert model_of(table("b", spelt)) == gaps
    own = with_column(2, lambda i, it: it if i % 4 else ["-999.0", "Unknown"][i // 4 % 2])
    assert model_of(table("c", own), "--missing=-999,unknown") == gaps


def test_none_stays_a_category_and_a_class():
    towns = with_column(1, lambda i, _: ["None", "", "\\N"][i % 3])
    train("--data", table("a", towns), *JOB)
    none, empty, null = predict(table("b", [["1", it, "2", "0"] for it in ("None", "", "\\N")]))
    assert none != empty == null
    levels = with_column(3, lambda i, _: ["none", "low", "high"][i % 3])
    assert '3 classes: "high" "low" "none"' in train("--data", table("c", levels), *JOB)["log"]


@pytest.mark.parametrize("word", ["\\N", "None", "-", "inf"])
@pytest.mark.parametrize("flags", [[], ["--positive", 1], ["--task", "regression"]])
def test_a_null_label_is_a_bad_row(word, flags):
    table("a", with_column(3, lambda i, it: word if i % 9 == 8 else it))
    message = refusal("train", "--data", "a", *flags, "--no-shuffle")
    assert 'a:10: column "label": the label is missing' in message
    good = table("b", [row for i, row in enumerate(ROWS) if i % 9 != 8])
    assert digest("--data", "a", *flags, "--skip-bad-rows", 99) == digest("--data", good, *flags)


def test_the_positive_label_is_the_one_that_says_so():
    commoner = model_of(table("a", with_column(3, lambda _, it: str(1 - int(it)))))
    pairs = ["t f", "Y N", "pos neg", "Positive Negative", "click no_click", ">50K <=50K", "+ -"]
    for pair in [*pairs, f"{1:.18e} {0:.18e}"]:
        table("b", with_column(3, lambda _, it, pair=pair: pair.split()[int(it)]))
        assert model_of("b") == commoner, pair
    mixed = with_column(3, lambda i, it: (["1", "0"] if i % 50 else ["True", "False"])[int(it)])
    assert model_of(table("c", mixed)) == commoner
    log = train("--data", table("d", with_column(3, lambda _, it: ["ham", "spam"][int(it)])))["log"]
    assert re.search('warning: .* the rarer "spam" is taken as positive\n.*--positive', log)


def test_words_among_measurements_are_bad_rows_and_not_classes():
    table("a", with_column(3, lambda i, _: f"{i}.5" if i % 10 < 9 else "<1.0"))
    assert 'the label "<1.0" is not a number' in refusal("train", "--data", "a")


def test_bracketed_lists():
    lists = [[f"t {DICE.randrange(9)}" for _ in range(i % 4)] for i in range(len(ROWS))]
    numbers = [[DICE.randrange(20) for _ in range(i % 4)] for i in range(len(ROWS))]

    def saved(values, form):
        return table(
            "a", with_column(1, lambda i, _: '"' + form(values[i]).replace('"', '""') + '"')
        )

    for values, forms in [
        (lists, [str, lambda it: str(np.array(it)), lambda it: str(it).replace("'", '"')]),
        (lists, [lambda it: f"[{', '.join(it)}]", lambda it: str(tuple(it))]),
        (numbers, [lambda it: repr(np.array(it)), lambda it: f"c({str(it)[1:-1]})"]),
        (numbers, [str, lambda it: str(np.array(it)), lambda it: f"{{{','.join(map(str, it))}}}"]),
    ]:
        plain = model_of(saved(values, lambda it: "|".join(map(str, it))), "--list", "town")
        for form in forms:
            assert model_of(saved(values, form)) == plain
            assert model_of("a", "--list", "town") == plain


def encoded(name):
    run(command("encode", "--from", "run", "--data", name, "--to", "rows.npz"))
    return np.load("rows.npz")


def test_a_vector_is_standardised_as_a_whole():
    vectors = np.random.default_rng(0).normal(3, 2, (200, 5)).round(3)
    for form, flags in [("[{}]", []), ("{}", ["--vector", "v"])]:
        rows = [[form.format(" ".join(map(str, it))), str(i % 2)] for i, it in enumerate(vectors)]
        train("--data", table("a", [*rows, ["", "0"]], names=["v", "label"]), *flags)
        wanted = np.vstack([(vectors - vectors.mean()) / vectors.std(), np.zeros(5)])
        np.testing.assert_allclose(encoded("a")["numbers"], wanted, atol=1e-5)


def test_a_time_gives_its_hour_and_weekday():
    utc = datetime.timezone.utc
    seconds = [DICE.randrange(-3 * 10**9, 8 * 10**9) for _ in range(500)]
    times = [datetime.datetime.fromtimestamp(it, utc) for it in seconds]

    def key(code):
        return (xxhash.xxh3_64_intdigest(struct.pack("<q", code)) + 0x9E3779B97F4A7C15) % 2**64

    wanted = [[key(it.hour), key(10000 + 100 * it.weekday())] for it in times]
    east = datetime.timezone(datetime.timedelta(hours=5, minutes=45))
    for form, flags in [
        (lambda it: f"{it:%Y-%m-%dT%H:%M:%S}.999999999Z", []),
        (lambda it: str(it.astimezone(east)), []),
        (lambda it: f"{it:%Y/%m/%d %H:%M} UTC", []),
        (lambda it: str(it.timestamp()), ["--time", "at"]),
    ]:
        table("a", [[form(it), str(i % 2)] for i, it in enumerate(times)], names=["at", "label"])
        assert train("--data", "a", *JOB, *flags)["table_rows"] == 24 + 7
        assert encoded("a")["keys"].astype(np.uint64).tolist() == wanted
    for value, cause in [("2023-02-29", "is not a time"), ("1700000000000", "milliseconds")]:
        table("b", [[value]], names=["at"])
        assert cause in refusal("predict", "--from", "run", "--data", "b")


@pytest.mark.parametrize("form", ["{}/03/2024", "3/{}/24 10:00", "{:02}.03.2024", "{} Mar 2024"])
def test_dates_in_another_order_draw_a_warning(form):
    table("a", with_column(1, lambda i, _: form.format(i % 28 + 1)))
    assert 'warning: column "town" holds dates that are not' in train("--data", "a", *JOB)["log"]
    assert "warning" not in train("--data", "a", *JOB, "--categorical", "town")["log"]


def test_unknown_words_among_numbers_draw_a_warning():
    table("a", with_column(2, lambda i, it: it if i % 8 else "k.A."))
    log = train("--data", "a", *JOB)["log"]
    assert re.search('warning: column "price" holds words such as "k.A.".*\n.*--missing', log)
    table("b", with_column(3, lambda i, it: it if i % 8 else "unknown"))
    assert 'warning: the label "unknown" is taken for a class' in train("--data", "b", *JOB)["log"]
    table("c", with_column(3, lambda i, it: ["no_click", "click"][int(it)] if i % 8 else "None"))
    assert "the label is missing" in refusal("train", "--data", "c")


@pytest.mark.parametrize("word", ["-", "none"])
def test_beside_a_positive_alone_a_word_for_nothing_is_the_negative(word):
    plain = model_of(table("a"))
    table("b", with_column(3, lambda _, it: word if it == "0" else it))
    assert model_of("b") == model_of("b", "--positive", 1) == plain


def test_an_array_that_numpy_has_shortened_is_refused():
    table("a", with_column(1, lambda i, _: str(np.arange(2000) / (i + 3)).replace("\n", "")))
    for flags in ([], ["--vector", "town"]):
        assert "NumPy has left out the middle" in refusal("train", "--data", "a", *flags)


def test_separators():
    plain = model_of(table("a"))
    for separator in ("::", "\x01", " ", "   ", " \t "):
        assert model_of(table("b", separator=separator)) == plain, separator
    aligned = ["".join(f"{it:>9}" for it in row) for row in [NAMES, *ROWS]]
    assert model_of(write("c", aligned)) == plain
    assert model_of(write("d", ["# " + " ".join(NAMES), *map(" ".join, ROWS)])) == plain
    write("e", [*aligned[:99], "3  17.5  1"])
    assert "e:100: the row has 3 fields" in refusal("train", "--data", "e")


def test_stray_quotes_in_tsv():
    titles = {20: '"Rolling on', 90: 'Single 12"'}
    rows = with_column(1, lambda i, it: titles.get(i, it))
    quoted = with_column(1, lambda i, it: '"' + titles.get(i, it).replace('"', '""') + '"')
    for count in (50, len(rows)):
        message = refusal("train", "--data", table("a", rows[:count], "\t"))
        assert re.search("a:22: .*\n.*--quote none", message)
        assert model_of("a", "--quote", "none") == model_of(table("b", quoted[:count]))
    assert "--quote none" in refusal("train", "--data", table("c", rows, "::"))
    table("c", [*ROWS, ['"7', 'Oslo"', "1", "0"]], "\t")
    assert "--quote none" in refusal("train", "--data", "c")


def test_backslashes():
    plain = model_of(table("a", with_column(1, lambda i, it: it if i % 5 else '"a ""b"", c\nd"')))
    for spelling in (r'"a \"b\", c\nd"', 'a "b"\\, c\\\nd'):
        table("b", with_column(1, lambda i, it, spelling=spelling: it if i % 5 else spelling))
        assert "--escape backslash" in refusal("train", "--data", "b")
        assert model_of("b", "--escape", "backslash") == plain
    table("c", with_column(1, lambda i, it: it if i % 5 else r'"27\""'))
    assert "--escape backslash" in refusal("train", "--data", "c")


def test_row_names_and_indexes_are_left_out():
    order = DICE.sample(range(len(ROWS)), len(ROWS))
    rows = [[str(i), *row] for i, row in zip(order, ROWS, strict=True)]
    plain = model_of(table("a", rows, names=["x", *NAMES]), "--ignore", "x")
    for name in ("", "Unnamed: 0", "...1", "__index_level_0__"):
        assert model_of(table("b", rows, names=[name, *NAMES])) == plain
    assert model_of(table("c", [[f'"r{row[0]}"', *row[1:]] for row in rows], "\t")) == plain
    assert (
        model_of(table("d", [[str(i), *it] for i, it in enumerate(ROWS)], names=["index", *NAMES]))
        == plain
    )
    train("--data", "c", *JOB)
    assert predict(table("e", [["r", *ROWS[3]]], "\t")) == plain[1][3:4]
    table("f", [[str(i), *it] for i, it in enumerate(ROWS)], names=["V1", *NAMES])
    assert 'warning: column "V1" counts the rows' in train("--data", "f", *JOB)["log"]


def test_joined_files_and_a_header_of_numbers():
    plain = model_of(table("a"))
    lines = pathlib.Path("a").read_text().splitlines()
    joined = [*lines[:70], lines[0], *lines[70:150], f"\ufeff{lines[0]}\r", *lines[150:]]
    assert model_of(write("b", joined)) == plain
    assert digest("--data", "b", *JOB, workers=3) == digest("--data", "a", *JOB, workers=3)
    table("c", [[row[0], row[2], row[3]] for row in ROWS], names="012")
    assert re.search(
        "warning: .* header", train("--data", "c", "--label", 3, "--task", "regression")["log"]
    )


def test_ids_are_known_by_their_names():
    ids = [
        "userid",
        "UserID",
        "uid",
        "movie",
        "SKU",
        "zip",
        "ad id",
        "item:token",
        "shop_id_hash",
        "shop_key",
    ]
    amounts = [
        "paid",
        "item_count",
        "clicks_per_user",
        "user_age",
        "valid",
        "age",
        "nunique_item_id",
    ]
    rows = [[str(i % 7)] * len(ids + amounts) + [str(i % 2)] for i in range(99)]
    log = train("--data", table("a", rows, names=[*ids, *amounts, "label"]), *JOB)["log"]
    assert f"numeric ({len(amounts)}): {', '.join(amounts)}\n" in log


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["1 | 5:1 7:2", "-1 | 3:1 4:1"], "Vowpal Wabbit"),
        (["1 2.0 'a|user u1 |item i2", "-1 |user u2 |item i3"], "Vowpal Wabbit"),
        (["0,2 5:1 7:2", "1 3:1", "1,3 4:1"], "several labels"),
        (["0:2 5:1 7:2", "1:1 3:1"], "with a weight"),
        (["version https://git-lfs.github.com/spec/v1", "size 3"], "Git LFS"),
        (["[", "  {", '    "label": 1, "a": 2', "  }", "]"], "JSON"),
        (["% Iris, by Fisher", "@RELATION iris", "@DATA", "1,2"], "ARFF"),
        (["<!DOCTYPE html>", "<p>Sorry, not found"], "a web page"),
        (["a,label", "x\0,1"], "zero byte"),
    ],
)
def test_other_formats_are_refused_by_name(lines, cause):
    assert cause in refusal("train", "--data", write("a", lines))


def test_a_pair_without_a_value_is_no_pair():
    rows = [f"{i % 2} {i % 7}:1" for i in range(99)]
    assert model_of(write("a", [f"{it} 9:nan" for it in rows])) == model_of(write("b", rows))


def test_an_older_model_keeps_its_reading():
    old = ROOT / "tests/fixtures/v4-reading"
    wanted = np.loadtxt(old / "expected.txt")
    np.testing.assert_allclose(np.array(predict(old / "data", old), float), wanted, rtol=1e-5)
    train("--data", old / "data", "--init-from", old, "--lr", 0)
    np.testing.assert_allclose(np.array(predict(old / "data"), float), wanted, rtol=1e-5)
    write("a", ["member,day,tags,price", "True,2024-03-01,[1 2],None"])
    assert '"None" is not a number' in refusal("predict", "--from", old, "--data", "a")


@pytest.mark.parametrize("name", ["predict", "encode"])
@pytest.mark.parametrize(
    "row", ["1,Oslo,dear,1", '1,"Oslo,2,1', "1,Oslo,2,1,1", '1,Oslo,"1,234",1']
)
def test_an_error_advises_only_flags_that_its_command_has(name, row):
    train("--data", table("a"), *JOB)
    more = ["--to", "out.npz"] if name == "encode" else []
    message = refusal(name, "--from", "run", "--data", write("b", [",".join(NAMES), row]), *more)
    known = run(command(name, "--help")).stdout
    assert "b:2: " in message
    assert [it for it in re.findall(r"--[a-z-]+", message) if it not in known] == []
