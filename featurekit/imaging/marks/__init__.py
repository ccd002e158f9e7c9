"""Marks: a click, a diameter or a box that stands in for a lesion's outline."""
