"""Choosing which of a backbone's feature maps are its stages, and collecting them in one forward pass."""

from contextvars import ContextVar
from typing import Any

import torch
from torch import nn

STAGES = 4
Outputs = tuple[list[torch.Tensor], torch.Tensor]
#: One list for each thread.
_hooked_outputs: ContextVar[list[torch.Tensor] | None] = ContextVar("hooked_outputs", default=None)


def feature_map_info(body: nn.Module) -> list[dict[str, Any]]:
    """Return timm's `feature_info`: the `module`, `num_chs` and `reduction` of each feature map of a backbone."""
    info = getattr(body, "feature_info", [])
    return list(getattr(info, "info", info))


def patch_size(body: nn.Module) -> int:
    """Return the patch size of a backbone whose feature maps all share one grid, such as a ViT, or else 1."""
    reductions = [stage.get("reduction", 0) for stage in feature_map_info(body)]
    return reductions[0] if len(set(reductions)) == 1 and isinstance(reductions[0], int) else 1


def stage_indices(body: nn.Module) -> tuple[int, ...]:
    """Return the indices of up to four feature maps to use as stages.

    They are the last four of a pyramid or, where timm lists every block, the last of each quarter of the depth.
    """
    reductions = [stage.get("reduction") for stage in feature_map_info(body)]
    count = len(reductions)
    if count > STAGES and count > 2 * len(set(reductions)):
        return tuple(count * quarter // STAGES - 1 for quarter in range(1, STAGES + 1))
    return tuple(range(count))[-STAGES:]


def forward_with_indices(body: Any, images: torch.Tensor, indices: tuple[int, ...]) -> Outputs:
    """Return the feature maps at `indices` and the pooled vectors, using timm's `forward_intermediates`."""
    features, maps = body.forward_intermediates(images, indices=list(indices), stop_early=False, output_fmt="NCHW")
    return list(maps), body.forward_head(features)


def register_hooks(body: nn.Module, modules: tuple[str, ...]) -> list[torch.utils.hooks.RemovableHandle]:
    """Register hooks by which `forward_with_hooks` collects these modules' outputs, as timm's `features_only` does."""
    return [body.get_submodule(name).register_forward_hook(_collect_output) for name in modules]


def forward_with_hooks(body: nn.Module, images: torch.Tensor) -> Outputs:
    """Run a forward pass, and return the outputs of the modules hooked by `register_hooks` and the pooled vectors."""
    maps: list[torch.Tensor] = []
    token = _hooked_outputs.set(maps)
    try:
        return maps, body(images)
    finally:
        _hooked_outputs.reset(token)


def as_grid(body: nn.Module, stage: torch.Tensor) -> torch.Tensor:
    """Return a hooked output as (n, channels, rows, columns). Only transformers stored without a layout change."""
    if stage.ndim == 3:
        side = int(int(stage.shape[1]) ** 0.5)
        return stage[:, -side * side :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
    return stage.permute(0, 3, 1, 2) if getattr(body, "output_fmt", "") == "NHWC" else stage


def _collect_output(module: nn.Module, inputs: Any, output: torch.Tensor) -> None:
    if (maps := _hooked_outputs.get()) is not None:
        maps.append(output)
