"""Frames of today's pandas and Polars, and the files that they write, against the same CSV."""

import numpy as np
import pandas as pd
import polars as pl
from harness import digest, predict

import paramux


def test_frames_and_their_files_give_one_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dice = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "user_id": pd.array(
                np.where(dice.random(900) < 0.1, None, dice.integers(50, size=900)), "Int64"
            ),
            "town": pd.Categorical(dice.choice(["Oslo", "a town with a long name"], 900)),
            "item": [f"the item of number {it}" for it in dice.integers(40, size=900)],
            "price": dice.random(900, np.float32),
            "at": pd.to_datetime(dice.integers(10**9, size=900), unit="s", utc=True).tz_convert(
                "Asia/Kathmandu"
            ),
            "tags": [dice.integers(9, size=it % 3).tolist() for it in range(900)],
            "label": dice.random(900) < 0.4,
        }
    )
    polar = pl.from_pandas(frame)
    frame.to_csv("a.csv", index=False)
    frame.to_parquet("pandas.parquet")
    polar.write_parquet("polars.parquet")
    polar.write_ipc("polars.arrow")
    expected = digest("--data", "a.csv")
    for name in ("pandas.parquet", "polars.parquet", "polars.arrow"):
        assert digest("--data", name) == expected, name
    wanted = np.array(predict("a.csv"), float)
    with paramux.Predictor("run") as model:
        for given in (frame, polar, polar.to_dicts(), frame.to_dict("records")):
            np.testing.assert_allclose(model.predict(given), wanted, rtol=1e-6)
        np.testing.assert_allclose(model.predict(polar[100:]), wanted[100:], rtol=1e-5)
