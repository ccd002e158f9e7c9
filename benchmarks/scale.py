"""Time and memory up to 10,000 lesions, on synthetic NIfTI files with the default recipe.

python benchmarks/scale.py
"""

from pathlib import Path

import pandas as pd
from measuring import FEATUREKIT, ball, measure, save_nifti, scratch

if __name__ == "__main__":
    with scratch():
        masks = [save_nifti(ball(0, (9, 32, 32), radius, 0)[1], f"masks/{radius}.nii.gz") for radius in range(6, 11)]
        rows = []
        for number in range(10_000):
            image, _ = ball(number, (9, 32, 32), 6 + number % 5, 20 + number % 23 + 10 * (number % 2))
            files = {"image": save_nifti(image, f"images/{number}.nii.gz"), "mask": masks[number % 5], "modality": "CT"}
            rows.append({"patient_id": number // 3, "label": number % 2, **files})
        for count in (1000, 10_000):
            pd.DataFrame(rows[:count]).to_csv("manifest.csv", index=False)
            print(f"extract, {count:,} lesions: {measure(*FEATUREKIT, 'extract', '--out', count)}")
        study = measure(*FEATUREKIT, "select-and-classify", "--out", count, "--repeats", 1)
        print(f"select-and-classify --repeats 1: {study}")
        print(f"report.html: {Path(str(count), 'labels', 'report.html').stat().st_size / 2**20:.1f} MB")
