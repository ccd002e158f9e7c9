"""Manifests, labels and tasks, scanning an export, and checks."""
