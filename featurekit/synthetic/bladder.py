"""A synthetic bladder CT cohort with the bladder paper's stages, and outlines of each lesion and of normal wall.

At higher stages, lesions tend to be larger and more heterogeneous and to invade further through the wall, though the
stages overlap in each of these. Survival also tends to be shorter.
"""

from pathlib import Path

import numpy as np

from featurekit.progress import track
from featurekit.storage import write_csv
from featurekit.synthetic.dicom import write_rtstruct, write_series
from featurekit.synthetic.tissue import grid, paint, smooth_noise

#: Stage -> the number of patients in 100, and the mean growth score, which drives appearance and survival.
_STAGES = {
    "ypT0": (35, -1.0),
    "pTa": (8, 0.0),
    "CIS": (5, 0.0),
    "pT1": (11, 0.3),
    "pT2a": (16, 1.2),
    "pT3": (17, 1.7),
    "pT4a": (8, 2.0),
}
_SHAPE, _SPACING = (7, 128, 128), (2.0, 1.0, 1.0)
_CONTOUR_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_MEAN_DAYS, _FOLLOWED_DAYS = 1800, (365, 2555)  # mean survival at a growth score of 0; range of follow-up
_LOG_HAZARD_OF_GROWTH = 1.2


def write_export(folder: Path, patients: int = 100, seed: int = 0) -> Path:
    """Write the cohort as DICOM to `folder/export`, and return the path of the `diagnoses.csv` written beside it.

    `marks.csv` has a diameter for each lesion, in DICOM's millimetres.
    """
    stage_pool = [stage for stage, (count, _) in _STAGES.items() for _ in range(count)]
    stages = np.random.default_rng(seed).permutation(
        [stage_pool[at * len(stage_pool) // patients] for at in range(patients)]
    )
    rows, marks = [], []
    for number, stage in enumerate(track(stages, "Writing", patients), 1):
        patient, random = f"SYN{seed}-{number:03}", np.random.default_rng([seed, number])
        volume, contours = _phantom(_STAGES[stage][1], random)
        write_series(folder / "export" / patient / "CT", patient, volume, _SPACING, "Pelvis, synthetic")
        write_rtstruct(folder / "export" / patient / "RS.dcm", patient, contours)
        age = round(random.normal(66 + 2 * _STAGES[stage][1], 9))
        rows.append([patient, str(stage), age, *_follow_up(_STAGES[stage][1], random), "yes"])
        marks.append([patient, str(stage), *_diameter(contours["lesion"]), "yes"])
    write_csv(
        folder / "marks.csv", ["patient_id", "stage", "point_x", "point_y", "point_z", "diameter", "synthetic"], marks
    )
    write_csv(sheet := folder / "diagnoses.csv", ["patient_id", "stage", "age", "time", "event", "synthetic"], rows)
    return sheet


def _diameter(contours: list[np.ndarray]) -> list[float]:
    """The centre and the width of a lesion's middle contour."""
    contour = contours[len(contours) // 2]
    return np.append(contour.mean(axis=0), np.ptp(contour, axis=0).max()).round(1).tolist()


def _follow_up(growth: float, random: np.random.Generator) -> tuple[int, int]:
    """Days until death or censoring, and 1 for a death."""
    death = random.exponential(_MEAN_DAYS / np.exp(_LOG_HAZARD_OF_GROWTH * growth))
    last_seen = random.uniform(*_FOLLOWED_DAYS)
    return int(min(death, last_seen)) + 1, int(death <= last_seen)


def _phantom(growth: float, random: np.random.Generator) -> tuple[np.ndarray, dict[str, list[np.ndarray]]]:
    """Return one patient's CT in Hounsfield units, and the contours of the lesion and of normal wall."""
    z, y, x = grid(_SHAPE, _SPACING)
    size, heterogeneity, invasion = growth + random.normal(0, [1.5, 0.7, 0.7])
    radius, wall, angle = random.uniform(28, 38), random.uniform(3, 5), random.uniform(0, 2 * np.pi)
    inside = radius - np.sqrt(z**2 + y**2 + x**2)
    volume = paint(np.full(_SHAPE, -85.0) + 8 * smooth_noise(_SHAPE, 4, random), inside + wall, random.normal(50, 6))
    volume = paint(volume, inside, random.normal(10, 4))
    lesion_radius = float(np.clip(8.5 + 1.2 * size, 5, 14))
    centre = (radius - 0.55 * lesion_radius + 1.6 * invasion) * np.array([np.sin(angle), np.cos(angle)])
    lobes, lobe_phase = random.uniform(0.04, 0.16), random.uniform(0, 2 * np.pi)

    def rim(direction: np.ndarray) -> np.ndarray:
        return lesion_radius * (1 + lobes * np.sin(3 * direction + lobe_phase))

    dy, dx = y - centre[0], x - centre[1]
    texture = np.clip(9 + 5 * heterogeneity, 2, None) * smooth_noise(_SHAPE, 2.5, random)
    enhanced = random.normal(62 if growth < 0 else 82, 11) + texture
    volume = paint(volume, rim(np.arctan2(dy, dx)) - np.sqrt((1.5 * z) ** 2 + dy**2 + dx**2), enhanced)
    middle = (np.array(_SHAPE) - 1) / 2 * _SPACING

    def contour(level: float, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return np.column_stack([columns, rows, np.full(len(rows), level)]) + middle[::-1]

    lesion, normal = [], []
    arc = angle + np.pi + np.linspace(-1, 1, 10) * random.uniform(0.2, 0.4)
    for level in z.ravel():
        if (squares := rim(_CONTOUR_ANGLES) ** 2 - (1.5 * level) ** 2).min() > 4:
            lesion.append(
                contour(
                    level,
                    centre[0] + np.sqrt(squares) * np.sin(_CONTOUR_ANGLES),
                    centre[1] + np.sqrt(squares) * np.cos(_CONTOUR_ANGLES),
                )
            )
        if abs(level) <= 4:
            band, around = np.repeat([radius, radius + wall], len(arc)), np.r_[arc, arc[::-1]]
            normal.append(contour(level, band * np.sin(around), band * np.cos(around)))
    return volume + random.uniform(7, 13) * smooth_noise(_SHAPE, 0.8, random), {"lesion": lesion, "wall": normal}
