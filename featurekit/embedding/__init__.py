"""Backbones, inference and the cache. Importing this package does not import torch."""
