"""Runs the sides of each work in turn, and prints the figures as Markdown. scripts/bench.sh sets up
the peers and then runs this."""

import argparse
import contextlib
import json
import os
import pathlib
import re
import sys
import tempfile
import time

import tables
from processes import warm_memory
from sides import SCRATCH
from works import HEADLINE, WORKS


def read_arguments():
    parser = argparse.ArgumentParser(prog="bench.sh", description=__doc__)
    parser.add_argument(
        "works",
        nargs="*",
        metavar="WORK",
        help=f"{', '.join(WORKS)}; all that start alike, as in dense; or headline, for those up "
        "to peak. Default: all",
    )
    parser.add_argument("--turns", type=int, default=5, help="default: 5")
    parser.add_argument(
        "--sides",
        default="",
        metavar="REGEX",
        help="run only the sides whose names match; the others keep their last figures",
    )
    parser.add_argument(
        "--json",
        type=pathlib.Path,
        default=SCRATCH / "figures.json",
        metavar="FILE",
        help="where the last figures of every side are kept; default: %(default)s",
    )
    args = parser.parse_args()
    chosen = []
    for word in args.works or WORKS:
        matches = [name for name in WORKS if word in (name, name.partition("-")[0])]
        matches += HEADLINE if word == "headline" else []
        chosen += matches or parser.error(f"there is no work named {word}")
    chosen += ["peak"] * any(WORKS[name].row_flops for name in chosen)
    args.works = list(dict.fromkeys(chosen))
    return args


def describe_machine():
    model = re.search(r"model name\s*: (.*)", pathlib.Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}"


def measure(works, args):
    """The turns of each side that was asked for. A side that two works share runs once, and one
    that fails is left with no turns."""
    turns, failed = {}, set()
    for seed in range(args.turns):
        for work in works:
            for name, side in WORKS[work].sides.items():
                if not re.search(args.sides, name) or side in failed:
                    continue
                found = turns.setdefault(side, [])
                try:
                    began = time.monotonic()
                    if len(found) == seed:
                        warm_memory()
                        found.append(side(seed))
                    what = f"turn {seed + 1}, {work}, {name}, in {time.monotonic() - began:.1f} s"
                    print(f"{what}: {found[-1]}", file=sys.stderr)
                except RuntimeError as error:
                    print(error, file=sys.stderr)
                    failed.add(side)
                    found.clear()
    return turns


def main():
    args = read_arguments()
    skipped = {name: reason for name in args.works if (reason := WORKS[name].obstacle())}
    for name, reason in skipped.items():
        print(f"skipping {name}: {reason}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["XDG_CONFIG_HOME"] = folder
        turns = measure([name for name in args.works if name not in skipped], args)
    works = json.loads(args.json.read_text())["works"] if args.json.exists() else {}
    for name in args.works:
        work, kept = WORKS[name], works.get(name, {}).get("sides", {})
        sides = {
            it: [] if name in skipped else turns.get(side, kept.get(it, []))
            for it, side in work.sides.items()
        }
        works[name] = vars(work) | {"sides": sides, "skipped": skipped.get(name)}
        del works[name]["obstacle"]
    works = {name: works[name] for name in WORKS if name in works}
    args.json.write_text(json.dumps({"machine": describe_machine(), "works": works}, indent=1))
    print(f"On {describe_machine()}.\n\n{tables.markdown({it: works[it] for it in args.works})}")
    sys.exit(0 if all(turns.values()) else "Some sides failed; see above.")


if __name__ == "__main__":
    main()
