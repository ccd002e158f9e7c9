"""Splits, metrics, intervals and tests. This package sees arrays and predictions only."""
