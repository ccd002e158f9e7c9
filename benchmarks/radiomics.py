"""Radiomics beside pyradiomics 3.0.1: agreement on real lesions, and whole processes by turns on one core.

    FEATUREKIT_TEST_DATA=FOLDER python benchmarks/radiomics.py {agreement,speed,filters} PYTHON [--lesions N]
        [--rounds N] [--cohort NAME]

PYTHON is that of another environment, which has pyradiomics:

    pip install "numpy<2" setuptools wheel SimpleITK PyWavelets pykwalify six
    pip install --no-build-isolation pyradiomics==3.0.1
"""

import argparse
import csv
import json
import os
import shutil
import statistics
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import FEATUREKIT, measure, real_data, scratch

COHORTS = ("lung_survival_ct", "lung_ct")
PYRADIOMICS = Path(__file__).resolve().with_name("pyradiomics_features.py")
EXTRACT = [*FEATUREKIT, "extract", "--model", "radiomics", "--resample", 0, "--workers", 1]
SIGMAS = (2, 3, 5)  # millimetres
EQUAL = 1e-6
# pyradiomics' triangulation of a cube depends on its orientation, and featurekit's does not.
FROM_THE_MESH = ("morph_volume", "morph_area_mesh", "morph_av", "morph_sphericity")

# By pyradiomics' class: the form of IBSI's tags, and each tag's counterpart.
COUNTERPARTS = {
    ("shape", "morph_{}"): """volume=MeshVolume vol_approx=VoxelVolume area_mesh=SurfaceArea av=SurfaceVolumeRatio
        sphericity=Sphericity diam=Maximum3DDiameter pca_maj_axis=MajorAxisLength pca_min_axis=MinorAxisLength
        pca_least_axis=LeastAxisLength pca_elongation=Elongation pca_flatness=Flatness""",
    ("firstorder", "stat_{}"): """mean=Mean var=Variance skew=Skewness kurt=Kurtosis median=Median min=Minimum
        p10=10Percentile p90=90Percentile max=Maximum iqr=InterquartileRange range=Range mad=MeanAbsoluteDeviation
        rmad=RobustMeanAbsoluteDeviation energy=Energy rms=RootMeanSquared""",
    ("firstorder", "ih_{}"): "entropy=Entropy uniformity=Uniformity",
    ("glcm", "cm_{}_3D_avg"): """joint_max=MaximumProbability joint_avg=JointAverage joint_var=SumSquares
        joint_entr=JointEntropy diff_avg=DifferenceAverage diff_var=DifferenceVariance diff_entr=DifferenceEntropy
        sum_avg=SumAverage sum_entr=SumEntropy energy=JointEnergy contrast=Contrast inv_diff=Id inv_diff_norm=Idn
        inv_diff_mom=Idm inv_diff_mom_norm=Idmn inv_var=InverseVariance corr=Correlation auto_corr=Autocorrelation
        clust_tend=ClusterTendency clust_shade=ClusterShade clust_prom=ClusterProminence info_corr1=Imc1
        info_corr2=Imc2""",
    ("glrlm", "rlm_{}_3D_avg"): """sre=ShortRunEmphasis lre=LongRunEmphasis lgre=LowGrayLevelRunEmphasis
        hgre=HighGrayLevelRunEmphasis srlge=ShortRunLowGrayLevelEmphasis srhge=ShortRunHighGrayLevelEmphasis
        lrlge=LongRunLowGrayLevelEmphasis lrhge=LongRunHighGrayLevelEmphasis glnu=GrayLevelNonUniformity
        glnu_norm=GrayLevelNonUniformityNormalized rlnu=RunLengthNonUniformity
        rlnu_norm=RunLengthNonUniformityNormalized r_perc=RunPercentage gl_var=GrayLevelVariance rl_var=RunVariance
        rl_entr=RunEntropy""",
    ("glszm", "szm_{}_3D"): """sze=SmallAreaEmphasis lze=LargeAreaEmphasis lgze=LowGrayLevelZoneEmphasis
        hgze=HighGrayLevelZoneEmphasis szlge=SmallAreaLowGrayLevelEmphasis szhge=SmallAreaHighGrayLevelEmphasis
        lzlge=LargeAreaLowGrayLevelEmphasis lzhge=LargeAreaHighGrayLevelEmphasis glnu=GrayLevelNonUniformity
        glnu_norm=GrayLevelNonUniformityNormalized zsnu=SizeZoneNonUniformity
        zsnu_norm=SizeZoneNonUniformityNormalized z_perc=ZonePercentage gl_var=GrayLevelVariance zs_var=ZoneVariance
        zs_entr=ZoneEntropy""",
    ("ngtdm", "ngt_{}_3D"): """coarseness=Coarseness contrast=Contrast busyness=Busyness complexity=Complexity
        strength=Strength""",
    ("gldm", "ngl_{}_3D"): """lde=SmallDependenceEmphasis hde=LargeDependenceEmphasis lgce=LowGrayLevelEmphasis
        hgce=HighGrayLevelEmphasis ldlge=SmallDependenceLowGrayLevelEmphasis ldhge=SmallDependenceHighGrayLevelEmphasis
        hdlge=LargeDependenceLowGrayLevelEmphasis hdhge=LargeDependenceHighGrayLevelEmphasis
        glnu=GrayLevelNonUniformity dcnu=DependenceNonUniformity dcnu_norm=DependenceNonUniformityNormalized
        gl_var=GrayLevelVariance dc_var=DependenceVariance dc_entr=DependenceEntropy""",
}


def write_manifest(folder, lesions):
    """A manifest of so many of a cohort's lesions, evenly spread, each a patient of its own. Gives their number."""
    with (folder / "manifest.csv").open() as file:
        rows = list(csv.DictReader(file))
    rows = rows[:: max(len(rows) // lesions, 1)][:lesions] if lesions else rows
    with Path("manifest.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["patient_id", "image", "mask", "modality"])
        for number, row in enumerate(rows):
            writer.writerow([f"p{number:05}", folder / row["image"], folder / row["mask"], row["modality"]])
    return len(rows)


def run_featurekit(*options):
    shutil.rmtree("featurekit-out", ignore_errors=True)
    return measure(*EXTRACT, "--manifest", "manifest.csv", "--export", "featurekit.csv", *options)


def run_pyradiomics(python, **settings):
    return measure(python, "-I", PYRADIOMICS, "manifest.csv", json.dumps(settings), "pyradiomics.json")


def pyradiomics_by_tag():
    """Its last run's features, by IBSI's tags and conventions."""
    table = pd.DataFrame(json.loads(Path("pyradiomics.json").read_text()))
    features = {}
    for (family, form), pairs in COUNTERPARTS.items():
        for tag, name in (pair.split("=") for pair in pairs.split()):
            features[form.format(tag)] = table[f"{family}_{name}"]
    features["stat_kurt"] = features["stat_kurt"] - 3
    return pd.DataFrame(features)


def agreement(python):
    # With a number of bins both begin at the lesion's minimum; with a width, their grey levels would be offset.
    run_featurekit("--bins", 32, "--intensity-range", "-100000..100000")
    run_pyradiomics(python, binCount=32)
    ours, theirs = pd.read_csv("featurekit.csv").sort_values("patient_id", ignore_index=True), pyradiomics_by_tag()
    # pyradiomics divides the positions' covariance by their number, and IBSI by one less.
    voxels = ours["stat_energy"] / ours["stat_rms"] ** 2
    for tag in ("morph_pca_maj_axis", "morph_pca_min_axis", "morph_pca_least_axis"):
        theirs[tag] *= np.sqrt(voxels / (voxels - 1))
    ours = ours[theirs.columns]
    differences = (ours - theirs).abs() / theirs.abs().clip(lower=1e-6 * theirs.abs().max(), axis=1)
    equal = differences.columns[differences.max() < EQUAL]
    worst = differences[equal].max().max()
    print(f"  {len(equal)} of {theirs.shape[1]} features agree to {EQUAL:g}, at worst {worst:.0e}")
    for tag, difference in differences.drop(columns=equal).items():
        cause = " (triangulation)" if tag in FROM_THE_MESH else ""
        print(
            f"  {tag:26} differs in {(difference >= EQUAL).sum()} lesions: "
            f"median {difference.median():.1e}, at most {difference.max():.1e}{cause}"
        )
    print(f"  Values only in pyradiomics: {(ours.isna() & theirs.notna()).sum().sum()}")
    print(f"  Values only in featurekit: {(ours.notna() & theirs.isna()).sum().sum()}")


def speed(python, rounds, filtered):
    """The median of the rounds counts. Filtered, both take 32 grey levels throughout, so that their work is alike."""
    options, settings = ["--bin-width", 25], {"binWidth": 25}
    if filtered:
        options = ["--bins", 32, "--filter", "wavelet", *(f"--filter=log={sigma}" for sigma in SIGMAS)]
        settings = {"binCount": 32, "sigma": SIGMAS}
    pairs = [(run_featurekit(*options).seconds, run_pyradiomics(python, **settings).seconds) for _ in range(rounds)]
    featurekit, pyradiomics = map(statistics.median, zip(*pairs))
    each = ", ".join(f"{theirs / ours:.1f}" for ours, theirs in pairs)
    print(f"  {featurekit:.1f} s, pyradiomics {pyradiomics:.1f} s: {pyradiomics / featurekit:.1f}x (rounds: {each})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("agreement", "speed", "filters"))
    parser.add_argument("python", type=Path)
    parser.add_argument("--lesions", type=int, default=0, help="of each cohort; by default all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cohort", choices=COHORTS)
    arguments, data = parser.parse_args(), real_data()
    python = arguments.python.absolute()  # not resolved: an environment's Python is a link out of it
    if arguments.what != "agreement":
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # which both programs inherit
    with scratch():
        for cohort in [arguments.cohort] if arguments.cohort else COHORTS:
            print(f"{cohort}, {write_manifest(data / 'cohorts' / cohort, arguments.lesions)} lesions")
            if arguments.what == "agreement":
                agreement(python)
            else:
                speed(python, arguments.rounds, arguments.what == "filters")
