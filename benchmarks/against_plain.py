"""Whole processes, by turns with the plain timm and scikit-learn script.

    FEATUREKIT_TEST_DATA=FOLDER python benchmarks/against_plain.py [ROUNDS [COHORT ...]]

The median of the rounds counts. Weights are on disk beforehand. A "first" run also converts the network, which later
ones find kept. With ONEDNN_MAX_CPU_ISA=AVX2, both sides' convolutions run as on a CPU without bfloat16 or VNNI.
"""

import os
import shutil
import statistics
import sys
from collections import defaultdict

from measuring import FEATUREKIT, measure, real_data, scratch

LABELS = {"bladder_mri": ("NMIBC", "MIBC"), "lung_ct": ("1,2", "4,5")}


def one_round(data, cohort):
    manifest, plain = data / "cohorts" / cohort / "manifest.csv", [sys.executable, data / "baseline" / "plain.py"]
    task = ["--class", "first={}".format(*LABELS[cohort]), "--class", "second={1}".format(*LABELS[cohort])]

    def ours(*arguments, without=()):
        for folder in without:
            shutil.rmtree(folder, ignore_errors=True)
        return measure(*FEATUREKIT, *arguments, "--manifest", manifest).seconds

    features, nothing_kept = ["featurekit-out"], ["featurekit-out", os.environ["FEATUREKIT_CACHE"]]
    same_work = ["extract", "--size", 224, "--slices", "largest"]
    first = ours(*same_work, without=nothing_kept)
    extract = measure(*plain, "extract", manifest, "plain.npz").seconds
    times = {"extract, first": (first, extract), "extract": (ours(*same_work, without=features), extract)}
    times["extract, full cache"] = (ours(*same_work), extract)
    classify = measure(*plain, "classify", "plain.npz", *LABELS[cohort]).seconds
    same_study = ("--repeats", 1, "--permutations", 0, "--no-radiomics")
    times["select-and-classify"] = (ours("select-and-classify", *task, *same_study), classify)
    times["run, first"] = (ours("run", *task, without=nothing_kept), extract + classify)
    times["run"] = (ours("run", *task, without=features), extract + classify)
    return times


if __name__ == "__main__":
    data, rounds = real_data(), int(sys.argv[1]) if sys.argv[1:] else 3
    with scratch():
        print(f"--help: {min(measure(*FEATUREKIT, '--help').seconds for _ in range(5)):.2f} s")
        for cohort in sys.argv[2:] or LABELS:
            times = defaultdict(list)
            for _ in range(rounds):
                for name, pair in one_round(data, cohort).items():
                    times[name].append(pair)
            for name, pairs in times.items():
                ours, plain = map(statistics.median, zip(*pairs))
                each = ", ".join(f"{plain_time / our_time:.1f}" for our_time, plain_time in pairs)
                print(
                    f"{cohort:12} {name:20} {ours:5.1f} s, plain {plain:5.1f} s: {plain / ours:.1f}x (rounds: {each})"
                )
