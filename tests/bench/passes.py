"""Messages a step and arena size of the built-in models, without and with the passes."""

import json
import pathlib
import subprocess
import tempfile

WORKER = pathlib.Path(__file__).resolve().parents[2] / "build/bin/paramux-worker"
JOBS = ["lr", "fm", "mlp", "deepfm", "deepfm --hidden 400,400,400"]


def graph(data, job, *flags):
    words = [WORKER, "graph", "--data", data, "--batch-size", "1024", "--dump", "json"]
    words += ["--epochs", "1", "--hidden", "64,32"]
    done = subprocess.run(
        [*words, "--model", *job.split(), *flags], check=True, capture_output=True
    )
    return json.loads(done.stdout)


def main():
    print("| Model | Mailboxes | Messages a step | Arena, MB | Lower bound, MB | Over it |")
    print("| --- " * 6 + "|")
    with tempfile.NamedTemporaryFile("w") as data:  # only the shape of Criteo's rows matters
        data.write("".join(f"{i % 2}" + "\t1" * 13 + "\tabcdef01" * 26 + "\n" for i in range(1024)))
        data.flush()
        for job in JOBS:
            off, on = graph(data.name, job, "--skip-passes", "all"), graph(data.name, job)
            arena, bound = on["arena_bytes"], on["lower_bound_bytes"]
            cells = [f"{off[name]} to {on[name]}" for name in ("mailboxes", "messages")]
            cells.append(f"{off['arena_bytes'] / 1e6:.2f} to {arena / 1e6:.2f}")
            cells += [f"{bound / 1e6:.2f}", f"{arena / bound - 1:.1%}"]
            print(f"| `{job}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
