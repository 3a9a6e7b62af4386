"""paramux.train, and the scikit-learn estimators."""

import os
import pathlib
import pickle
import signal
import sys

import numpy as np
import pandas as pd
import pytest
from harness import WORKER, await_step, checkpoints, clicks, digest, predict, run, summary
from sklearn import datasets, model_selection, pipeline, preprocessing

pytestmark = pytest.mark.optimised_only  # a sanitizer's library does not load into plain Python


@pytest.fixture
def frame(pa):
    return pd.read_csv(clicks("train.csv", 12000))


def test_a_frame_and_its_file_give_the_commands_model(px, frame, capsys):
    options = {"label": "clicked", "hidden": [8, 4], "eval_split": 0.2, "shuffle": False}
    flags = ["--label", "clicked", "--hidden", "8,4", "--eval-split", 0.2, "--no-shuffle"]
    expected = digest("--data", "train.csv", *flags)
    for data in (frame, frame.to_dict("records"), pathlib.Path("train.csv"), ["train.csv"]):
        with px.train(data, **options) as model:
            assert model.summary["model_digest"] == expected
            assert model.metrics == summary()["eval"]
            np.testing.assert_allclose(model.predict(frame), np.array(predict("train.csv"), float))
    assert model.run == pathlib.Path("runs/4").absolute()
    assert capsys.readouterr().err.count("epoch 1: loss") == 4


def test_tuning_and_failures(px, frame, capsys):
    with px.train(
        frame[:3000], eval=frame[3000:], label="clicked", trials=2, verbose=False
    ) as model:
        assert model.metrics["rows"] == 9000
        assert (model.run / "trials.tsv").exists()
    assert not capsys.readouterr().err
    with px.train(frame, init_from=model, epochs=1) as later:
        assert f"starting from the model in {model.run}" in capsys.readouterr().err
        assert later.summary["rows_trained"] == 12000
    with pytest.raises(px.InputError, match="Did you mean --epochs"):
        px.train(frame, label="clicked", epocs=1)
    with pytest.raises(px.InputError, match="neither a table"):
        px.train(np.zeros((3, 3)))


def test_ctrl_c_saves_and_raises(px, frame, start):
    code = """import paramux, pandas, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    frame = pandas.read_csv("train.csv")
    paramux.train(frame, label="clicked", epochs=10**5, out="run", verbose=False)
except KeyboardInterrupt:
    print("stopped")"""
    path = os.pathsep.join(sys.path)
    process = start(["env", f"PYTHONPATH={path}", sys.executable, "-c", code])
    await_step(process, 1)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60)[0] == "stopped\n"
    assert len(checkpoints()) == 1


def test_cross_validation_on_a_frame(px, frame):
    from paramux.sklearn import Classifier

    labels = frame.pop("clicked").map({0: "no", 1: "yes"})
    areas = model_selection.cross_val_score(Classifier(), frame, labels, cv=3, scoring="roc_auc")
    assert min(areas) > 0.8
    search = model_selection.GridSearchCV(Classifier(dim=8), {"model": ["lr", "fm"]}, cv=2)
    assert search.fit(frame, labels).best_estimator_.get_params() == {"dim": 8, "model": "fm"}
    copy = pickle.loads(pickle.dumps(search.best_estimator_))
    assert np.array_equal(
        copy.predict_proba(frame[frame.columns[::-1]]), search.predict_proba(frame)
    )
    assert set(copy.predict(frame)) == {"no", "yes"}
    assert os.listdir() == ["train.csv"]


def test_arrays_with_many_classes_and_with_numbers_as_labels(px, pa):
    from paramux.sklearn import Classifier, Regressor

    rows, labels = datasets.make_blobs(1500, 5, centers=12, random_state=0)
    assert (
        Classifier().fit(rows[:1200], labels[:1200] * 3).score(rows[1200:], labels[1200:] * 3)
        > 0.95
    )
    rows, labels = datasets.make_friedman1(5000, random_state=0)
    steps = pipeline.make_pipeline(preprocessing.StandardScaler(), Regressor())
    assert min(model_selection.cross_val_score(steps, rows, labels, cv=2)) > 0.95
    weighted = Regressor().fit(
        rows, labels + 100 * (np.arange(5000) % 2), sample_weight=np.arange(5000) % 2
    )
    assert weighted.predict(rows).mean() == pytest.approx(labels.mean() + 100, abs=1)
    with pytest.raises(ValueError, match="3 columns, not 10"):
        weighted.predict(rows[:, :3])


def test_every_column_of_x_is_a_feature(px, pa):
    from paramux.sklearn import Classifier

    rows = np.random.default_rng(0).normal(size=(2000, 2))
    labels = rows[:, 0] > 0
    for names in (["", "b"], ["Unnamed: 0", "b"]):
        frame = pd.DataFrame(rows, columns=names)
        assert Classifier().fit(frame, labels).score(frame, labels) > 0.95
    binned = pd.DataFrame({"a": pd.cut(rows[:, 0], [-9, 0, 9])})
    assert Classifier().fit(binned, labels).score(binned, labels) == 1
    with pytest.raises(ValueError, match="same name"):
        Classifier().fit(pd.DataFrame(rows, columns=["a", "a"]), labels)


def test_mpi_is_loaded_only_under_a_launcher(job):
    assert "libmpi" not in run(["env", "LD_DEBUG=files", WORKER, "train", *job]).stderr
