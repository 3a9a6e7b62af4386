"""The checks that a device computes what the CPU does, and the same bits every time."""

import functools
import json
import pathlib
import re
import signal
import sys

from harness import BIN, ROOT, checkpoints, command, last_words, loops, train, wait_for
from outcome import Skipped
from processes import start, watch
from sides import clicks, package_environment
from works import TEXT

MODELS = ["lr", "fm", "mlp", "wide-deep", "deepfm", "dcn", "dlrm"]
F32_GAP, BF16_SHARE = 1e-4, 0.005
STEPS_AN_EPOCH = 21  # the last of which has a short batch
FEW_ROWS = clicks(5120, "--held-out=1024", "--no-vw")


def short_job(model, device, epochs=2):
    training, held_out = (FEW_ROWS() / name for name in TEXT)
    job = ["--data", training, "--eval", held_out, "--model", model, "--device", device]
    job += ["--hidden", 24, "--dim", 5, "--bottom", 12, "--cross-rank", 8, "--buckets", 0]
    # With these even dlrm learns enough in a few steps for a wrong gradient to show.
    job += ["--optimizer", "adagrad", "--lr", 0.05, "--init-std", 0.2]
    job += ["--initial-accumulator", 1e-5, "--batch-size", 250, "--loop-steps", 7]
    return [*job, "--epochs", epochs]


def train_wholly_on_device(*job, **where):
    result = train(*job, **where)
    assert re.search("^device:", result["log"], re.M), f"no device is named:\n{result['log']}"
    assert "operators on the host" not in result["log"], result["log"]
    return result


def operators(device, launcher=()):
    program = [BIN / "paramux-unit-tests", "--filter", "device/*", "--json=tests.json"]
    watch([*launcher, *program], {"PARAMUX_TEST_DEVICE": device})
    suites = json.loads(pathlib.Path("tests.json").read_text())["test_suites"]
    tests = [test for suite in suites if suite["name"] == "device" for test in suite["tests"]]
    others = [test["name"] for test in tests if test["status"] != "PASSED"]
    assert tests, "the build has no tests of a device"
    assert not others, f"these did not pass: {', '.join(others)}"
    return f"{len(tests)} tests"


def losses_of(result):
    """The training loss of every loop, and then the held-out loss."""
    return [*(loop["loss"] for loop in loops()), result["eval"]["loss"]]


@functools.cache
def losses_on_cpu(model):
    losses = losses_of(train(*short_job(model, "cpu")))
    assert losses[-2] < losses[0] * (1 - 4 * BF16_SHARE), f"too little is learnt to tell: {losses}"
    return losses


def loss_matches_cpu(device, model, precision):
    """bf16 is held against the CPU's f32 too, since not every CPU multiplies in bf16."""
    expected = losses_on_cpu(model)
    found = losses_of(train_wholly_on_device(*short_job(model, device), "--precision", precision))
    pairs = list(zip(found, expected, strict=True))
    for ours, cpus in pairs:
        limit = F32_GAP if precision == "f32" else BF16_SHARE * cpus
        assert abs(ours - cpus) <= limit, f"the losses are {found}, and on the CPU {expected}"
    return f"within {max(abs(ours - cpus) for ours, cpus in pairs):.1e} of the CPU's"


def same_bits_twice(device, model, precision):
    job = [*short_job(model, device), "--precision", precision]
    first, second = (train_wholly_on_device(*job)["model_digest"] for _ in range(2))
    assert first == second, f"the digests are {first} and {second}"
    return f"digest {first}"


def kill_and_resume(device):
    """The killed job has no end in sight, so that however fast it is, it cannot finish first."""
    endless = [*short_job("deepfm", device, epochs=10**5), "--checkpoint-every", 14]
    with start(command("train", *endless, "--out", "run")) as worker:
        try:
            wait_for(lambda: checkpoints() or worker.poll() is not None)
        finally:
            worker.kill()
        last_words(worker, -signal.SIGKILL)
    saved = int(checkpoints()[-1].name.removeprefix("step-"))
    job = short_job("deepfm", device, epochs=saved // STEPS_AN_EPOCH + 2)
    resumed = train_wholly_on_device(*job, "--resume")
    assert f"resuming at step {saved} " in resumed["log"], resumed["log"]
    digests = resumed["model_digest"], train_wholly_on_device(*job, out="whole")["model_digest"]
    assert digests[0] == digests[1], "the digest is {}, and without the kill {}".format(*digests)
    return f"from step {saved} to {resumed['steps']}, with the digest of an unbroken job"


def torch_module(device):
    if device == "test":
        raise Skipped("PyTorch has no simulated GPU")
    watch([sys.executable, "-B", ROOT / "tests/optional/pairs.py", device], package_environment())
    return "the rows of torch.nn.Embedding"


def checks(device):
    found = {"operators": functools.partial(operators, device)}
    for precision in ("f32", "bf16"):
        for check, models in [(loss_matches_cpu, MODELS), (same_bits_twice, ["dcn", "dlrm"])]:
            for model in models:
                name = f"{check.__name__.replace('_', ' ')}, {model}, {precision}"
                found[name] = functools.partial(check, device, model, precision)
    return found | {
        "kill and resume": functools.partial(kill_and_resume, device),
        "paramux.torch on the CPU": functools.partial(torch_module, "cpu"),
        "paramux.torch on the GPU": functools.partial(torch_module, device),
    }
