"""A prediction depends on its row and the model alone, and every record gets one line."""

import itertools
import os
import pathlib
import random
import shutil
import sys

import pytest
from harness import BIN, ROOT, command, digest, predict, refusal, run, train, write

JOB = ["--model", "lr", "--epochs", 3, "--batch-size", 50]


def tagged(count=400):
    """Rows of label, tags and price. Many tags look like numbers with a decimal comma."""
    dice = random.Random(2)
    prices = [dice.choice(["1.250", "2.500", "7.125", "900"]) for _ in range(count)]
    tags = ["3,17", *(dice.choice(["3,17", "4,2", "sale", "a;b", "x|y|z"]) for _ in prices[1:])]
    return [
        f"{int(price != '900')}\t{tag}\t{price}" for tag, price in zip(tags, prices, strict=True)
    ]


def alone(rows):
    return [line for row in rows for line in predict(write("one", [row]))]


def test_a_category_does_not_decide_how_numbers_are_read():
    train("--data", write("a.tsv", ["label\ttags\tprice", *tagged()]), *JOB)
    rows = ["3,17\t1.250", "sale\t900", "3,17\t1.25", "3,17\t1250"]
    together = predict(write("all", rows))
    assert alone(rows) == together
    assert together[0] == together[2] != together[3]


@pytest.mark.parametrize("flags", [[], ["--categorical", 2], ["--ignore", 2]])
def test_the_split_into_files_does_not_decide_it_either(flags):
    rows = sorted(tagged(), key=lambda row: "3,17" not in row)
    job = [*JOB, "--label", 1, *flags]
    whole = digest("--data", write("whole", rows), *job)
    for cuts in [(1,), (3, 4, 30), (250,)]:
        ends = itertools.pairwise([0, *cuts, len(rows)])
        parts = [write(f"part{first}", rows[first:end]) for first, end in ends]
        assert digest("--data", *parts, *job) == whole
    short = [row.replace("1.250", "1.25").replace("2.500", "2.5") for row in rows]
    assert digest("--data", write("short", short), *job) == whole


def test_a_column_that_only_starts_like_decimal_commas_does_not_decide_it():
    rows = [f"{i % 2}\t{'3,17' if i < 600 else 'sale'}\t{i % 2 + 1}.250" for i in range(1500)]
    job = [*JOB, "--label", 1, "--model", "mlp"]
    short = [row.removesuffix("0") for row in rows]
    assert digest("--data", write("a", rows), *job) == digest("--data", write("b", short), *job)


def test_decimal_commas_in_training_are_remembered():
    rows = [f"{i % 2};{['2,5', '1.250'][i % 2]};u{i % 7}" for i in range(300)]
    train("--data", write("a", ["label;price;user", *rows]), *JOB)
    grouped, plain, fraction = alone(["1.250;u1", "1250;u1", "1,25;u1"])
    assert grouped == plain != fraction
    assert predict(write("b", ["price,user", "1.25,u1", "1250.0,u1"])) == [fraction, plain]


@pytest.mark.parametrize(
    ("trained", "other", "flag"), [("2.5", "7,5", "comma"), ("2,5", "7.5", "plain")]
)
def test_a_row_that_another_would_change_is_refused_until_the_style_is_given(trained, other, flag):
    rows = [f"{i % 2};{[trained, 900][i % 2]};u{i % 7}" for i in range(300)]
    train("--data", write("a", ["label;price;user", *rows]), *JOB)
    write("b", [f"{other};u1", "1.250;u1"])
    message = refusal("predict", "--from", "run", "--data", "b")
    assert 'b:2: column 1: "1.250" could mean two things' in message
    assert f"--decimal {flag}" in message
    given = run(command("predict", "--from", "run", "--data", "b", "--decimal", flag))
    assert given.stdout.split() == alone(
        [f"{other};u1", "1250;u1" if flag == "comma" else "1.25;u1"]
    )


@pytest.mark.parametrize("separator", [",", "\t", "|", ";", ":"])
def test_the_separator_is_that_of_training_whenever_it_fits(separator):
    others = [mark for mark in "\t;,|" if mark != separator]
    texts = [f"a{mark}b" for mark in others] + [f"a{mark}b{mark}c" for mark in others]
    rows = [[str(i % 2), texts[i % 6], f"u{i % 5}"] for i in range(300)]
    table = [separator.join(row) for row in [["label", "text", "user"], *rows]]
    train("--data", write("a", table), "--separator", separator, *JOB)
    expected = predict("a")[:6]
    assert alone(table[1:7]) == alone(separator.join(row[1:]) for row in rows[:6]) == expected


def test_a_table_that_looks_like_libsvm_is_still_a_table():
    rows = [f"{i % 2}\t{['12:30', 'never', 'often', 'once'][i % 4]}" for i in range(200)]
    train("--data", write("a", ["label\twhen", *rows]), *JOB)
    assert alone(rows[:1]) == predict("a")[:1]


def ids(names="user,item,town,label"):
    rows = [f"u{i % 11},i{i % 13},{['Oslo', 'Bern', 'Riga'][i % 3]},{i % 2}" for i in range(300)]
    return ["--data", write("ids.csv", [names, *rows] if names else rows), "--label", 4, *JOB]


@pytest.mark.parametrize("header", [[], ["Clicks,,", ",,", "user,item,town"]])
def test_records_with_little_or_nothing_in_them_get_their_lines(header):
    train(*ids())
    spelt = {",,": "NA,NA,NA", "u9,,": "u9,NA,NA", "u1,i2,Oslo": "u1,i2,Oslo"}
    expected = dict(zip(spelt, predict(write("spelt", spelt.values())), strict=True))
    assert len(set(expected.values())) == 3
    for size in (1, 2, 3):
        for rows in itertools.permutations(spelt, size):
            assert predict(write("b", [*header, *rows, ""])) == [expected[row] for row in rows]


def test_an_empty_line_is_a_record_in_a_table_of_one_column():
    train("--data", write("a", ["label,user", *(f"{i % 2},u{i % 4}" for i in range(200))]), *JOB)
    expected = predict(write("spelt", ["u1", "NA", "u2"]))
    assert predict(write("b", ["user", "u1", "", "u2"])) == expected
    assert alone(["u1", "", "u2"]) == expected


def test_a_title_is_skipped_only_where_it_cannot_be_a_record():
    train(*ids())
    assert predict(write("b", ["# made in May", "u1,i2,Oslo"])) == alone(["u1,i2,Oslo"])
    write("b", ["u9", "u1,i2,Oslo", "u2,i2,Oslo"])
    assert 'b:1: "u9" could be a title' in refusal("predict", "--from", "run", "--data", "b")
    train(
        "--data", write("a", [f"{i % 9},u{i % 4},x,{i % 2}" for i in range(99)]), "--label", 4, *JOB
    )
    assert predict(write("b", ["In May,,", "3,u1,x", "4,u2,x"])) == alone(["3,u1,x", "4,u2,x"])


def test_a_first_training_row_with_a_label_alone_is_no_title():
    rows = ["yes,,", *(f"{['yes', 'no'][i % 2]},{i},u{i % 3}" for i in range(99))]
    result = train("--data", write("a", rows), write("b", rows), "--label", 1, "--epochs", 1)
    assert result["rows_trained"] == 200


@pytest.mark.parametrize(
    "header", ["usr,itm,city", "user,itemId,nation", "usr,itm,city,y", "C1,C2,C3,label"]
)
def test_a_renamed_header_is_not_scored(header):
    train(*ids())
    write("b", [header, "u1,i2,Oslo" + ",1" * (header.count(",") - 2)])
    message = refusal("predict", "--from", "run", "--data", "b")
    assert "b:1: the row looks like a header, but lacks column" in message
    assert (
        len(run(command("predict", "--from", "run", "--data", "b", "--no-header")).stdout.split())
        == 2
    )


def test_a_header_that_training_lacked_is_not_scored_or_dropped_unasked():
    train(*ids(names=None))
    write("b", ["user,item,town", "u1,i2,Oslo"])
    assert "Give --header to skip it" in refusal("predict", "--from", "run", "--data", "b")
    skipped = run(command("predict", "--from", "run", "--data", "b", "--header"))
    assert skipped.stdout.split() == alone(["u1,i2,Oslo"])


def test_a_bad_first_row_is_no_header():
    train(
        "--data",
        write("a", [f"{i % 9},u{i % 4},{['y', 'n'][i % 2]}" for i in range(99)]),
        "--label",
        3,
        *JOB,
    )
    write("b", ["oops,u1,y", "3,u1,n"])
    assert '"oops" is not a number' in refusal("predict", "--from", "run", "--data", "b")


@pytest.mark.parametrize("top", [[], ["user,item,town"]])
@pytest.mark.parametrize("again", ["user,item,town", '\ufeff"user",item,town', "Town,User,Item"])
def test_a_repeated_header_is_not_scored(top, again):
    train(*ids())
    write("b", [*top, "u1,i2,Oslo", again, "u2,i2,Oslo"])
    if top == [again]:
        assert predict("b") == predict(write("c", ["u1,i2,Oslo", "u2,i2,Oslo"]))
    else:
        message = refusal("predict", "--from", "run", "--data", "b")
        assert f"b:{len(top) + 2}: the row is a header" in message


def test_a_repeated_header_is_not_trained_on():
    job = [*ids(), "--positive", 1]
    expected = digest(*job)
    lines = pathlib.Path("ids.csv").read_text().splitlines()
    write("ids.csv", [*lines[:100], lines[0], *lines[100:]])
    assert digest(*job) == expected
    write("ids.csv", [*lines[:100], lines[0].upper(), *lines[100:]])
    assert "ids.csv:101: the row is a header" in refusal("train", *job)
    assert digest(*job, "--skip-bad-rows", 1) == expected


@pytest.mark.parametrize("rows", [["u1,i2,3"], ["1,5,7", "0,2,2"], ["a;b"], ["user", "u1"]])
def test_a_table_is_not_scored_by_a_libsvm_model(rows):
    train("--data", write("a", [f"{i % 2} {i % 7}:1" for i in range(99)]), *JOB)
    message = refusal("predict", "--from", "run", "--data", write("b", rows))
    assert "is not a row of libsvm data" in message
    assert len(set(predict(write("b", ["1", "0", "-1", "?"])))) == 1


def test_columns_that_share_a_name_are_matched_in_their_order():
    rows = [(f"a{i % 2}", f"b{i % 3}", f"c{i % 5}", str(i % 2)) for i in range(99)]
    train("--data", write("a", ["x,x,X,label", *map(",".join, rows)]), *JOB)
    moved = write("b", ["X,x,x", *(f"{c},{a},{b}" for a, b, c, _ in rows)])
    assert predict(moved) == predict("a")
    assert "lacks" in refusal("predict", "--from", "run", "--data", write("c", ["y,x,x", "c,a,b"]))


@pytest.mark.optimised_only
def test_the_widest_header_is_matched_in_another_order():
    names = [f"column_number_{i}" for i in range(65535)]
    rows = [["a"] * 65535, ["b"] * 30000 + ["a"] * 35535]
    lines = [
        ",".join([*row, label])
        for row, label in zip([names, *rows], ["label", "0", "1"], strict=True)
    ]
    train("--data", write("a", lines), "--model", "lr", "--epochs", 1, "--sparse-lr", 1e-5)
    write("b", [",".join(row[::-1]).replace("column", "COLUMN") for row in [names, *rows]])
    found = run(command("predict", "--from", "run", "--data", *["b"] * 10)).stdout.split()
    assert found == predict("a") * 10
    assert found[0] != found[1]


def test_a_model_of_format_3_is_read_in_its_own_dialect_too():
    fixture = ROOT / "tests/fixtures/v3-stopped-run"
    shutil.copytree(fixture / "run", "run")
    rows = ["100\t3,17\t101\t1.250", "100\t3,17\t101\t1.25", "\t\t\t", "NA\tNA\tNA\tNA"]
    found = alone(rows)
    assert found == predict(write("all", rows))
    assert (found[0], found[2]) == (found[1], found[3])


HOST = """
import locale, sys, paramux
locale.setlocale(locale.LC_ALL, sys.argv[1])
assert locale.localeconv()["decimal_point"] == ","
with paramux.Predictor("run", timeout=30.000000000000004) as model:
    print(*model.predict(open("b").read()))
"""


@pytest.mark.optimised_only  # a sanitizer's library does not load into plain Python
@pytest.mark.parametrize(("name", "charset"), [("de_DE", "ISO-8859-1"), ("tr_TR", "ISO-8859-9")])
def test_the_locale_of_a_host_program_changes_nothing(name, charset, tmp_path):
    if not pathlib.Path("/usr/share/i18n/locales", name).exists():
        pytest.skip("the package locales is not installed")
    run(["localedef", "-i", name, "-f", charset, tmp_path / name])
    rows = [f"{i % 2},i{i % 3},{i % 2 + i / 997!r}" for i in range(200)]
    train("--data", write("a", ["label,item,price", *rows]), *JOB)
    write("b", ["PRICE,ITEM", "0.30000000000000004,i1", "1.5e-1,i2"])
    places = {
        "LOCPATH": str(tmp_path),
        "PARAMUX_LIBRARY": str(BIN.parent / "lib/libparamux.so.1"),
        "PYTHONPATH": str(ROOT / "python"),
    }
    found = run([sys.executable, "-B", "-c", HOST, name], env=os.environ | places).stdout.split()
    assert list(map(float, found)) == pytest.approx(list(map(float, predict("b"))), rel=1e-7)


def test_rows_that_would_shift_past_the_label_are_refused():
    rows = [f"{i % 2},u{i % 7},{200 + i % 5},{['rome', 'oslo'][i % 3 == 0]}" for i in range(200)]
    train("--data", write("a.csv", ["label,user,item_id,city", *rows]), *JOB)
    score = predict(write("plain", ["u1,200,rome"]))
    for fine in ["1,u1,200,rome", ",u1,200,rome", "-1,u1,200,rome"]:
        assert predict(write("fine", [fine])) == score
    assert predict(write("gap", ["-1,u1,200,"])) == predict(write("gap", ["u1,200,"]))
    for shifted in [["u1,200,rome", "u2,201,oslo,"], ["u1,200,rome,"] * 300, ["1,u1,200"]]:
        said = refusal("predict", "--from", "run", "--data", write("shifted", shifted))
        assert "the label, but values like rows" in said


def test_a_point_between_commas_is_not_taken_for_a_thousands_mark():
    rows = [f"{i % 2};u{i % 7};{['1,25', '1.250,5'][i % 2]}" for i in range(200)]
    train("--data", write("a.csv", ["label;user;price", *rows]), *JOB)
    assert "--decimal" in refusal("predict", "--from", "run", "--data", write("b", ["u1,1.250"]))
    score = predict(write("own", ["u1;1,25"]))
    assert predict(write("plain", ["u1,1.25"])) == predict(write("quoted", ['u1,"1,25"'])) == score


def test_the_numbered_header_of_pandas_is_not_scored():
    rows = [f"{i % 2},{i % 7},{i % 5},{i % 3}" for i in range(200)]
    train("--data", write("a.csv", ["label,a,b,c", *rows]), *JOB)
    data = write("b.csv", ["0,1,2,3", *rows[:3]])
    assert "looks like a header" in refusal("predict", "--from", "run", "--data", data)
    done = run(command("predict", "--from", "run", "--data", data, "--no-header"))
    assert len(done.stdout.splitlines()) == 4
