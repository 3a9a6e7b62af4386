"""Saved models open in later releases, damage is noticed, and no run is lost."""

import pathlib
import resource
import signal

import pytest
from harness import ROOT, command, contents, predict, refusal, run, train, write

FIXTURES = ROOT / "tests/fixtures"


def numbers(lines):
    return [float(field) for line in lines for field in line.split(",")]


@pytest.mark.parametrize(
    "name",
    [
        "v1-deepfm-csv",
        "v1-fm-libsvm",
        "v1-mlp-idx",
        "v1-lr-regression",
        "v3-imported",
        "v4-features",
        "v4-imported",
        "v5-types",
        "v6-fitted",
        "v7-din-labels",
        "v7-mmoe",
        "v7-two-tower",
        "v7-imported-lists",
        "v8-stream",
    ],
)
def test_models_of_every_format_version_still_predict_the_same(name):
    expected = (FIXTURES / name / "expected.txt").read_text().splitlines()
    assert numbers(predict(FIXTURES / name / "data", FIXTURES / name)) == pytest.approx(
        numbers(expected), rel=1e-5
    )


@pytest.mark.parametrize("name", ["manifest", "rows-0"])
def test_damage_is_named_and_nothing_is_predicted(job, name):
    train(*job, "--dim", 2, "--hidden", 2)
    (path,) = pathlib.Path("run").glob(f"checkpoints/*/{name}")
    whole = path.read_bytes()
    places = (0, 5, 13, 20, len(whole) // 2, len(whole) - 1)
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    for damaged in [*flipped, whole[:-1], whole + b"x", b"", None]:
        path.unlink() if damaged is None else path.write_bytes(damaged)
        done = run(command("predict", "--from", "run", "--data", "train.csv"), status=2)
        assert str(path) in done.stderr
        assert not done.stdout


def test_a_later_format_is_refused_by_its_version(job):
    train(*job)
    (path,) = pathlib.Path("run").glob("checkpoints/*/manifest")
    path.write_bytes(path.read_bytes()[:8] + b"\x63" + path.read_bytes()[9:])
    assert "format version 99" in refusal("predict", "--from", "run", "--data", "train.csv")


def test_an_existing_run_is_never_overwritten_unasked(job):
    train(*job)
    write("run/notes.txt", ["mine"])
    before = contents("run")
    assert refusal("train", *job, "--out", "run", workers=2).count("run exists already") == 1
    assert "cannot open" in refusal("train", "--data", "typo.csv", "--out", "run", "--overwrite")
    assert "exists already" in refusal("train", "run/job.yaml")
    assert contents("run") == before
    train(*job, "--epochs", 1)
    assert len(list(pathlib.Path("run/checkpoints").iterdir())) == 1
    assert pathlib.Path("run/notes.txt").read_text() == "mine\n"


def test_runs_without_a_name_are_numbered(job):
    for number in (1, 2):
        assert f"saved in runs/{number}:" in run(command("train", *job)).stdout


def test_a_save_that_fails_leaves_no_half_model(job):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))

    assert (
        "cannot write"
        in run(command("train", *job, "--out", "run"), status=1, preexec_fn=limit_files).stderr
    )
    assert not list(pathlib.Path("run/checkpoints").iterdir())
    assert "holds no saved model" in refusal("predict", "--from", "run", "--data", "train.csv")
