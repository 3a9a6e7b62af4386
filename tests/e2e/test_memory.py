import pathlib

import pytest
from harness import clicks, command, run


@pytest.mark.optimised_only
def test_a_workers_memory_does_not_grow_with_the_file():
    header, rows = pathlib.Path(clicks("a.csv", 200000)).read_text().split("\n", 1)
    job = "train --data a.csv --label clicked --model lr --epochs 1 --batch-size 4096"
    peaks_kb = []
    for copies in (5, 30):  # the reader's buffers take some rounds to reach their full size
        with open("a.csv", "w") as file:
            file.writelines([header, "\n", *[rows] * copies])
        peaks_kb.append(int(run(["time", "-f", "%M", *command(*job.split())]).stderr.split()[-1]))
    assert peaks_kb[1] - peaks_kb[0] < 2000  # the file grew by 120 MB
