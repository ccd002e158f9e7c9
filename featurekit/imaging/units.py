"""The units of length: millimetres, or pixels in a picture that does not say how large those are."""

MILLIMETRES, PIXELS = "millimetres", "pixels"


def unit_symbol(unit: str) -> str:
    """A unit as it follows a number."""
    return PIXELS if unit == PIXELS else "mm"


def length_label(length: float, unit: str) -> str:
    """A length as a column's name has it, such as 5mm or 5px."""
    return f"{length:g}{'px' if unit == PIXELS else 'mm'}"
