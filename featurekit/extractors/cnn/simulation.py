"""Eight-bit inference simulated in plain torch, so that a saved model runs where no network can be converted.

It rounds what the converted network rounds, and computes in float32.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from featurekit.extractors.cnn.eight_bits import Activations, round_weights
from featurekit.extractors.cnn.network import Network
from featurekit.extractors.cnn.plain import Plain


class Simulated:
    """A `Runner`, calibrated on some crops."""

    def __init__(self, network: Network, crops: np.ndarray) -> None:
        self._plain = Plain(network)
        activations: dict[int, Activations] = defaultdict(Activations)
        weights: dict[int, Tensor] = {}

        def measure(place: int, inputs: Tensor, weight: Tensor, *others: Any) -> Tensor:
            activations[place].add(inputs.numpy())
            weights[place] = weight
            return torch.conv2d(inputs, weight, *others)

        for crop in crops:
            with _LaterConvolutions(measure):
                self._plain(crop[None])
        if not weights:
            raise RuntimeError("it has too few convolutions to gain from eight bits")
        self._convolutions = {place: _Rounded.of(weights[place], seen) for place, seen in activations.items()}

    def __call__(self, pixels: np.ndarray) -> Sequence[np.ndarray]:
        with _LaterConvolutions(lambda place, *arguments: self._convolutions[place](*arguments)):
            return self._plain(pixels)


@dataclass(frozen=True)
class _Rounded:
    """One convolution. `lost` is what rounding its weights takes from each filter's mean output."""

    bottom: float
    top: float
    weight: Tensor
    lost: Tensor

    @classmethod
    def of(cls, weight: Tensor, inputs: Activations) -> "_Rounded":
        groups = len(inputs.channel_means[0]) // weight.shape[1]
        integers, scales, lost = round_weights(weight.unflatten(0, (groups, -1)).numpy(), inputs)
        rounded = torch.from_numpy(integers * scales).flatten(0, 1).contiguous(memory_format=torch.channels_last)
        bottom, top = inputs.best_range()
        return cls(float(bottom), float(top), rounded, torch.from_numpy(lost))

    def __call__(self, inputs: Tensor, _: Tensor, bias: Tensor | None = None, *others: Any) -> Tensor:
        step = (self.top - self.bottom) / 255
        # In place, since in the converted network a skip connection and a stage's map get the rounded values too.
        inputs.clamp_(self.bottom, self.top).div_(step).round_().mul_(step)
        return torch.conv2d(inputs, self.weight, self.lost if bias is None else bias + self.lost, *others)


class _LaterConvolutions(TorchFunctionMode):
    """Hands each convolution of this thread but the first to a function, with its place in the forward pass."""

    def __init__(self, convolve: Callable[..., Tensor]) -> None:
        super().__init__()
        self._convolve = convolve
        self._places = itertools.count()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.conv2d and not kwargs and (place := next(self._places)):
            return self._convolve(place, *args)
        return func(*args, **kwargs or {})
