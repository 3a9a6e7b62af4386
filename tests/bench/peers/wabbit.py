"""Logistic regression with FTRL in Vowpal Wabbit, one pass over text.

Usage: wabbit.py FOLDER, from click_log.py."""

import sys
import tempfile
import time

import pylibvw
import stopwatch


def run(*words):
    """Returns the rows a second and their mean loss. Saving is not timed."""
    start = time.perf_counter()
    learner = pylibvw.vw(["--no_stdin", "--quiet", "--loss_function", "logistic", *words])
    learner.run_parser()
    seconds, rows = time.perf_counter() - start, learner.get_weighted_examples()
    loss = learner.get_sum_loss() / rows
    learner.finish()
    return rows / seconds, loss


if __name__ == "__main__":
    with tempfile.NamedTemporaryFile() as model:
        ftrl = ["--ftrl", "--ftrl_alpha", "0.05", "--ftrl_beta", "1", "-b", "24"]
        rate, _ = run("-d", f"{sys.argv[1]}/train.vw", *ftrl, "-f", model.name)
        _, held_out = run("-d", f"{sys.argv[1]}/eval.vw", "-t", "-i", model.name)
    stopwatch.report(figure=rate, loss=held_out)
