"""--sequence, and din."""

import csv
import json

import numpy as np
import pytest
from events import HISTORY, SMALL, histories, scores_of
from harness import command, digest, refusal, run, train, write


def test_din_is_the_default_and_learns_from_the_history():
    data = ["--data", histories("train.csv", 6000), "--eval", histories("test.csv", 1000, 1)]
    done = train(*data, *HISTORY)
    assert "model: din" in done["log"]
    assert done["eval"]["auc"] > 0.95
    assert train(*data, "--ignore", "history", "--epochs", 1, *SMALL)["eval"]["auc"] < 0.6


def test_a_sequence_keeps_its_last_ids_in_order():
    train("--data", histories("train.csv", 300), *HISTORY, *SMALL, "--max-length", 3, "--epochs", 1)
    lists = ["i1|i9|i4|i7", "i9|i4|i7", "[i3, i9, i4, i7]", "i1|i9|i4", "i7|i4|i9", "i4"]
    rows = write("new.csv", ["history,price,item", *(f'"{it}",1,i4' for it in lists)])
    scores = scores_of(rows)[:, 0]
    assert scores[0] == scores[1] == scores[2] != scores[3]
    run(command("encode", "--from", "run", "--data", rows, "--to", "in.npz"))
    with np.load("in.npz") as found:
        keys = found["keys"]
    assert keys[1, :3].tolist() == keys[4, 2::-1].tolist()
    assert keys[1, 1] == keys[5, 0] == keys[5, 2]  # i4, in either column


@pytest.mark.parametrize("flags", [["--sequence", "history"], ["--list", "history", *HISTORY[2:]]])
def test_din_needs_a_sequence_and_its_candidate(flags):
    message = refusal("train", "--data", histories("train.csv", 99), "--model", "din", *flags)
    assert "--sequence history --share item+history" in message


@pytest.mark.parametrize(("spell", "warns"), [("[{}, {}]", False), ("[i{}, i{}]", True)])
def test_a_history_that_spells_its_ids_otherwise_draws_a_warning(spell, warns):
    rows = [f'{i % 2},{i % 41},"{spell.format(i % 37, i % 31)}"' for i in range(300)]
    log = run(command("inspect", write("a.csv", ["label,item,history", *rows]), *HISTORY)).stderr
    assert ("share their ids, but have none in common" in log) == warns


@pytest.mark.parametrize(
    ("ids", "spell"),
    [
        (["Björk", 'a"b', "c\\d", "🎵", "e"], json.dumps),
        (["c\\d", "it's", "e"], str),
        (["1", "20", "3"], lambda ids: str(np.array(ids, float))),
        (["1", "20", "3"], lambda ids: f"[{', '.join(f'np.int64({it})' for it in ids)}]"),
        (["a, b", "c)", "d"], lambda ids: f"[{', '.join(f'np.str_({it!r})' for it in ids)}]"),
    ],
)
def test_a_history_as_a_program_writes_it_has_the_ids_of_the_plain_one(ids, spell):
    def model(spell):
        rows = [[i % 2, ids[i % len(ids)], spell(ids[: 1 + i % len(ids)])] for i in range(40)]
        with open("train.csv", "w") as file:
            csv.writer(file).writerows([["label", "item", "history"], *rows])
        return digest("--data", "train.csv", *HISTORY, *SMALL, "--epochs", 1, "--escape", "none")

    assert model(spell) == model("|".join)


def test_an_escape_that_json_lacks_is_refused():
    rows = [f"{i % 2},i{i % 3},['a\\xa0b']" for i in range(40)]
    data = write("train.csv", ["label,item,history", *rows])
    assert "is not escaped as in JSON" in refusal("train", "--data", data, *HISTORY)
