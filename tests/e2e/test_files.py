"""Every ordinary way of saving a table gives the same model."""

import csv
import gzip
import io
import pathlib
import random
import re
import subprocess

import pytest
from harness import command, digest, predict, refusal, run, train, write

NAMES = ["label", "user_id", "town", "price", "note"]


def table():
    dice = random.Random(5)
    towns = ["Zürich", "São Paulo", "Oslo; west", 'the "Hague", NL', "two\nlines", "a|b", "€"]
    return [
        [
            str(dice.randrange(2)),
            str(dice.choice([260, 7, 2**63 + 1, 2**63 + 2, 2**64 + 5])),
            dice.choice(towns[:1] * (number < 300) or towns),
            dice.choice(["", f"{dice.uniform(-9, 3000):.2f}", str(dice.randrange(5000))]),
            dice.choice(["", "", "x", "y"]),
        ]
        for number in range(1200)
    ]


ROWS = table()


def saved(rows=ROWS, names=NAMES, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([names] * bool(names) + rows)
    return text.getvalue()


def edited(column, change, **dialect):
    rows = [[*row[:column], change(row[column]), *row[column + 1 :]] for row in ROWS]
    return saved(rows, **dialect)


def grouped(number, marks):
    return number and f"{float(number):,}".translate(str.maketrans(",.", marks))


def zstd(content):
    return subprocess.run(["zstd"], input=content, capture_output=True, check=True).stdout


WAYS = {
    "tabs": lambda: saved(delimiter="\t"),
    "semicolons": lambda: saved(delimiter=";"),
    "pipes": lambda: saved(delimiter="|"),
    "all quoted": lambda: saved(quoting=csv.QUOTE_ALL),
    "crlf and a mark": lambda: "\ufeff" + saved(lineterminator="\r\n"),
    "carriage returns": lambda: saved().replace("\n", "\r"),
    "utf-16": lambda: saved(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "utf-16 big-endian, no mark": lambda: saved().encode("utf-16-be"),
    "windows-1252": lambda: saved().encode("cp1252"),
    "title": lambda: "Clicks in May\n\n" + saved(),
    "blank rows": lambda: saved([line for row in ROWS for line in (row, [], ["  "])]),
    "spaces": lambda: saved([[f" {field} " for field in row] for row in ROWS]),
    "capitals": lambda: saved(names=[name.upper() for name in NAMES]),
    "whole floats": lambda: edited(1, lambda text: text + ".0"),
    "decimal commas": lambda: edited(3, lambda text: text.replace(".", ","), delimiter=";"),
    "quoted decimal commas": lambda: edited(3, lambda text: text.replace(".", ",")),
    "german thousands": lambda: edited(3, lambda text: grouped(text, ".,"), delimiter=";"),
    "english thousands": lambda: edited(3, lambda text: grouped(text, ",.")),
    "french thousands": lambda: edited(3, lambda text: grouped(text, "\u202f,"), delimiter=";"),
    "swiss thousands": lambda: edited(3, lambda text: grouped(text, "'.")),
    "NA": lambda: edited(3, lambda text: text or "NA"),
    "?": lambda: edited(4, lambda text: text or "?"),
    "null": lambda: saved([[field or "null" for field in row] for row in ROWS]),
    "cut-off fields": lambda: re.sub(",+\n", "\n", saved()),
    "signs": lambda: edited(0, {"0": "-1", "1": "+1"}.get),
    "truth": lambda: edited(0, {"0": "False", "1": "TRUE"}.get),
    "words": lambda: edited(0, {"0": "no", "1": "yes"}.get),
    "gzip": lambda: gzip.compress(saved().encode()),
    "zstd in two frames": lambda: zstd(saved().encode()[:999]) + zstd(saved().encode()[999:]),
    "utf-16 in zstd": lambda: zstd(saved().encode("utf-16")),
}
MODEL = ["--dim", 2, "--hidden", 2, "--epochs", 1, "--batch-size", 100]


def store(name, content):
    path = pathlib.Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def model_of(*data, **where):
    return digest(*MODEL, "--data", *data, **where)


@pytest.mark.parametrize("way", WAYS)
def test_the_same_table_saved_another_way(way):
    expected = model_of(store("plain", saved()))
    predictions = predict("plain")
    assert predict(store("other", WAYS[way]())) == predictions
    assert model_of("other") == expected


def test_rows_of_separators_alone_are_not_trained_on_but_are_predicted():
    expected = model_of(store("plain", saved()))
    predictions, (unknown,) = predict("plain"), predict(store("one", saved([["NA"] * 5])))
    assert (
        model_of(store("other", saved([it for row in ROWS for it in (row, [""] * 5)]))) == expected
    )
    assert predict("other") == [line for known in predictions for line in (known, unknown)]


def test_no_header_and_workers_that_split_one_file():
    expected = model_of(store("plain", saved()), workers=3)
    bare = store("bare", saved(names=None, delimiter=";").encode("cp1252"))
    assert model_of(bare, "--label", 1, workers=3) == expected


def test_folders_globs_and_pipes():
    expected = model_of(store("plain", saved()))
    store("parts/a.csv", saved(ROWS[:100]))
    store("parts/b/1.csv.zst", zstd(saved(ROWS[100:700], [n.title() for n in NAMES]).encode()))
    store("parts/c.csv", saved([row[::-1] for row in ROWS[700:]], NAMES[::-1], delimiter="\t"))
    store("parts/_SUCCESS", "done")
    store("parts/.a.csv.crc", b"\0\1")
    assert model_of("parts") == model_of("parts/[a-c]*") == expected
    assert digest("run/job.yaml", out="again") == expected
    assert "no file matches parts/*.tsv" in refusal("train", "--data", "parts/*.tsv")
    piped = subprocess.run(
        command("train", *MODEL, "--data", "-"), input=zstd(saved().encode()), capture_output=True
    )
    assert expected.encode() in piped.stdout


def test_an_ambiguous_comma_names_the_flag_that_settles_it():
    rows = [(i % 2, f"{i % 9 + 1},{i:03}") for i in range(500)]
    store("both", saved(rows, ["label", "x"], delimiter=";"))
    assert "--decimal comma or point" in refusal("train", "--data", "both")
    for style, mark in [("comma", "."), ("point", "")]:
        store("plain", saved([(label, x.replace(",", mark)) for label, x in rows], ["label", "x"]))
        assert model_of("both", "--decimal", style) == model_of("plain")


@pytest.mark.parametrize(("flags", "spelling"), [([], "yes."), (["--positive", "click"], "Click.")])
def test_a_label_that_training_never_saw_shows_both_spellings(flags, spelling):
    known = spelling.lower().strip(".")
    store("a", edited(0, {"0": "no", "1": known}.get))
    store("b", edited(0, {"0": "no", "1": spelling}.get))
    log = refusal("train", "--data", "a", "--eval", "b", *MODEL, *flags)
    assert f'"{spelling}"' in log
    assert f'"{known}"' in log


def test_libsvm_in_any_order_with_qids_and_comments():
    dice = random.Random(1)
    indexes = [0, 1, 5, 77, 2**40, 2**63 + 1, 2**64 - 1]
    rows = [
        (i % 2, [f"{k}:{dice.random():.3f}" for k in indexes if dice.random() < 0.7])
        for i in range(600)
    ]
    write("plain", [" ".join([str(label), *pairs]) for label, pairs in rows])
    lines = [
        f"{2 * label - 1:+} qid:{label} {'  '.join(dice.sample(pairs, len(pairs)))} # c"
        for label, pairs in rows
    ]
    assert model_of(write("other", ["# made up", *lines])) == model_of("plain")


def test_libffm_has_a_field_for_each_number():
    """Only the field tells the labels apart, which a model without fields cannot see."""
    write("a.ffm", [f"{i % 2} 2:9:1 {i % 2}:5:1" for i in range(999)])
    job = ["--data", "a.ffm", "--eval", "a.ffm", "--epochs", 5]
    assert train(*job, "--model", "fm")["eval"]["auc"] == 0.5
    result = train(*job, "--model", "mlp")
    assert (result["eval"]["auc"], result["table_rows"]) == (1, 2)
    assert "field 3 is not among the model's 3" in refusal(
        "predict", "--from", "run", "--data", write("b", ["1 3:5:1"])
    )
    train(*job, "--fields", 4)
    assert len(predict("b")) == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"PAR1\x15\x04", "damaged or cut off, or is not Parquet"),
        (b"ARROW1\0\0", "Arrow"),
        (b'{"label": 1, "x": 2}\n', "JSON"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "Excel"),
        ("label,x\n1,2\n".encode("utf-32"), "UTF-32"),
        ("label,x\n1,2\n".encode("utf-16")[:-1], "UTF-16 text is damaged"),
        (b"\x28\xb5\x2f\xfd\x20\x10\x81\0\0label", "zstd data is cut off"),
        (b"label,x\n1," + b"y" * (17 << 20), "longer than 16 MB"),
        (b"label" + b",x" * 70000 + b"\n1" + b",2" * 70000, "more than 65536 fields"),
        (b"0 1:1\n1" + b" 1:1" * 1000001, "more than 1000000 ids"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_refused_by_name(content, message):
    assert message in refusal("train", "--data", store("data", content))


def test_inspect_shows_what_would_be_read():
    out = run(command("inspect", store("a", WAYS["decimal commas"]()))).stdout
    assert "1200 rows in a (csv, with a header, decimal commas)" in out
    assert re.search(rf"{sum(row[0] == '1' for row in ROWS)} .*positive\n", out)
    for column, kind in [(1, "categorical"), (2, "categorical"), (3, "numeric")]:
        values = [row[column] for row in ROWS]
        missing, distinct = f"{values.count('') / 12:.1f}%", len(set(values) - {""})
        assert re.search(rf"{column + 1} +{NAMES[column]} +{kind} +{missing} +{distinct} ", out)
    write("b", ["x,y", *(f"k{i},1" for i in range(50000))])
    out = run(command("inspect", "b")).stdout
    assert "label: none" in out
    assert int(re.search(r"categorical +0.0% +~(\d+)", out)[1]) == pytest.approx(50000, rel=0.1)


@pytest.mark.parametrize(
    ("name", "rows"),
    {
        "a9a/a9a": 32561,
        "a9a/a9a.t": 16281,
        "adult/adult.data": 32561,
        "adult/adult.test": 16281,
        "criteo/train.tsv": 43540,
        "criteo/test.tsv": 10902,
        "criteo/short_rows.tsv": 1000,
        "criteo/kaggle_crlf.csv": 1999,
        "libsvm/agaricus_train.txt": 6513,
        "libsvm/agaricus_test.txt": 1611,
        "libsvm/xlearn_train.ffm": 200,
        "libsvm/xlearn_test.ffm": 200,
    }.items(),
)
def test_public_files_are_read_as_they_are(real_data, name, rows):
    label = ["--label", 15] * name.startswith("adult")
    assert train("--data", real_data / name, *label, *MODEL)["rows_trained"] == rows
