"""serve beside a job that follows a stream: how soon a new id counts, and 500 switches.

scripts/soak.sh serving runs it. Leave the machine alone meanwhile, as the first is timed."""

import itertools
import pathlib
import random
import statistics
import time

from events import scores_of
from harness import checkpoints, command, wait_for, write
from served import Load, Served
from served_kinds import columns_of

BATCH, HEADER = 256, "label,user,item,price"
JOB = ["--follow", "--data", "incoming", "--out", "run", "--sample-rows", BATCH]
JOB += ["--model", "deepfm", "--batch-size", BATCH]


def follow(start, *flags):
    """Its log would fill a pipe."""
    start(["sh", "-c", 'exec "$@" 2>train.log', "sh", *command("train", *JOB, *flags)])


class Stream:
    """Users come and go, and items stay."""

    def __init__(self):
        self.dice, self.n_rows, self.numbers = random.Random(1), 0, itertools.count()
        pathlib.Path("incoming").mkdir()

    def rows(self, count):
        for _ in range(count):
            self.n_rows += 1
            user, item = self.n_rows // 2 + self.dice.randrange(500), self.dice.randrange(300)
            click = self.dice.random() < 0.1 + item / 600
            yield f"{int(click)},u{user},i{item},{self.dice.random():.3f}"

    def send(self, rows):
        pathlib.Path(write("part", [HEADER, *rows])).rename(f"incoming/{next(self.numbers):08}.csv")


def test_a_new_id_changes_the_served_score_within_3_s(start):
    stream = Stream()
    stream.send(stream.rows(1000 * BATCH))
    follow(start, "--checkpoint-every", "1s")
    wait_for(lambda: checkpoints() and checkpoints()[-1].name.endswith("1000"))
    server, seconds = Served(start), []
    with Load(server.address, {"user": ["u1"], "item": ["i1"], "price": [0.5]}, 1):
        for number in range(40):
            # Two unknown ids score alike, whatever else the model learns.
            probe = {"user": ["u1"], "item": [f"new{number}", "unknown"], "price": [0.5]}
            assert len(set(server.predict(probe))) == 1
            time.sleep(stream.dice.random() * (number % 2))
            began = time.monotonic()
            stream.send([f"1,u1,new{number},0.5", *stream.rows(BATCH - 1)])
            wait_for(lambda probe=probe: len(set(server.predict(probe))) == 2)
            seconds.append(time.monotonic() - began)
    print(f"a new id counted after {statistics.median(seconds):.2f} s, at most {max(seconds):.2f}")
    assert max(seconds) < 3


def test_500_switches_under_load_fail_and_mix_nothing_in_flat_memory(start):
    stream, loop = Stream(), 4
    probe = [f"0,u{i * 211},i{i % 300},0.5" for i in range(1500)]  # two batches, of all ages
    write("probe.csv", [HEADER, *probe])
    stream.send(stream.rows(loop * BATCH))
    saving = ["--checkpoint-every", loop, "--loop-steps", loop, "--keep", 10000]
    follow(start, *saving, "--ttl", 200)
    wait_for(checkpoints)
    server, memory = Served(start), []
    with Load(server.address, columns_of("probe.csv"), 4) as load:
        for version in range(2 * loop, 502 * loop, loop):
            stream.send(stream.rows(loop * BATCH))
            wait_for(lambda version=version: load.has_seen(version))
            memory.append(server.metrics()["process_resident_memory_bytes"] / 2**20)
    counts = server.metrics()
    server.stop()
    for version in load.answers:
        load.check(version, scores_of("probe.csv", f"run/checkpoints/step-{version:012}"))
    kinds = [counts[f'paramux_serve_switches_total{{kind="{it}"}}'] for it in ("changes", "full")]
    early, late = (statistics.median(it) for it in (memory[100:200], memory[400:]))
    print(f"{load.n_replies} replies, {len(load.answers)} versions: {kinds} by changes and in full")
    print(f"{early:.1f} MB in switches 100 to 200, {late:.1f} MB in the last 100")
    assert len(set().union(*load.answers.values())) >= 500
    assert counts["paramux_serve_switch_failures_total"] == 0
    assert late < early + 2
