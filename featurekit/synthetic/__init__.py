"""Synthetic cohorts, written as a hospital would export them. They show the tool, and say nothing about patients."""
