"""The grey windows in which check.html and the examples show a lesion."""

import numpy as np
import pytest

from featurekit.imaging.windows import CT_WINDOWS, NAMED, SUV_WINDOW, Window, for_viewing

CT = Window(CT_WINDOWS, (NAMED["lung"], NAMED["soft-tissue"], NAMED["liver"]))
PET = Window(SUV_WINDOW, ((0, 20),))


def viewed(window, around, lesion):
    values = np.full((8, 8), float(around))
    values[3:5, 3:5] = lesion
    (grey,) = for_viewing(window.apply(values)[None], window.name)
    return int(grey[0, 0]), int(grey[4, 4])


def test_ct_is_shown_in_the_window_of_what_surrounds_the_lesion():
    assert viewed(CT, -850, 50) == (27, 191)  # of -1000 to 400 HU
    assert viewed(CT, -100, 140) == (38, 191)  # of -160 to 240 HU


def test_pet_is_white_at_its_hottest_unless_that_is_only_background():
    assert viewed(PET, 1, 4) == pytest.approx((64, 255), abs=2)
    assert viewed(PET, 0, 1) == pytest.approx((0, 102), abs=2)
