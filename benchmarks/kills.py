"""Kill three commands at five random moments each. The rerun must give the same files, and redo nothing finished.

python benchmarks/kills.py
"""

import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
from measuring import FEATUREKIT, measure, scratch

import featurekit
from featurekit.synthetic import bladder

SMALL = ["--model", "resnet18.tv_in1k", "--size", "48"]
#: Each command, the files that hold its finished work, and the file that must come out the same.
CASES = [
    (["extract", *SMALL, "--export", "out/table.csv"], "features/*/*/[!.]*", "table.csv"),
    (["select-and-classify", "--task", "normal_vs_cancer"], "*/.work/[0-9a-f]*", "normal_vs_cancer/predictions.csv"),
    (
        ["train-hlstm", *SMALL, "--task", "normal_vs_cancer", "--epochs", "3"],
        "*/.work/[0-9a-f]*",
        "normal_vs_cancer-hlstm/predictions.csv",
    ),
]


def start(command, work):
    """The process, once its first piece of work is on disk; before that, there is nothing to lose."""
    shutil.rmtree("out", ignore_errors=True)
    if command[0] == "select-and-classify":
        shutil.copytree("extracted", "out")
    process = subprocess.Popen(
        [*FEATUREKIT, *command, "--out", "out"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while process.poll() is None and not any(Path("out").glob(work)):
        time.sleep(0.02)
    return process, time.perf_counter()


if __name__ == "__main__":
    random = np.random.default_rng(0)
    with scratch():
        featurekit.scan("export", labels=bladder.write_export(Path(), 60), roi_label={"wall": "normal"})
        measure(*FEATUREKIT, "extract", *SMALL, "--out", "extracted")
        for command, work, result in CASES:
            process, begun = start(command, work)
            assert process.wait() == 0
            span, expected = time.perf_counter() - begun, Path("out", result).read_bytes()
            for delay in np.sort(random.uniform(0, 0.8 * span, 5)):
                killed = False
                while not killed:  # a run may be quicker than the first, and end before its moment
                    process, _ = start(command, work)
                    time.sleep(delay := 0.9 * delay)
                    process.kill()
                    killed = process.wait() != 0
                kept = {path: path.stat().st_mtime_ns for path in Path("out").glob(work)}
                rerun = measure(*FEATUREKIT, *command, "--out", "out")
                assert Path("out", result).read_bytes() == expected
                assert all(path.stat().st_mtime_ns == stamp for path, stamp in kept.items() if path.exists())
                said = [line for line in rerun.output.splitlines() if line.startswith(("Embedding", "Resuming"))]
                print(
                    f"{command[0]}: killed {delay:.1f} of {span:.1f} s in,",
                    f"{len(kept)} records kept, same result.",
                    *said,
                )
