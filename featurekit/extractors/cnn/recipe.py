"""The settings that determine an embedding: as the user requests them, and as resolved once the network is loaded."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from msgspec import UNSET, UnsetType

from featurekit.errors import InputError
from featurekit.extractors.cnn.backbones import find_backbone, has_known_stages
from featurekit.imaging.files import reporting_decode_errors, require_exists
from featurekit.settings import CropSettings
from featurekit.storage import file_digest, file_stamp, has_settled


@dataclass(frozen=True)
class Layout:
    """Where a backbone's stages are taken, and the size at which it runs.

    UNSET in its place means the last four modules that the backbone lists, and a network of fixed size run at that
    size. That is right for a plain CNN, and is what every model stored without a layout had. UNSET is left out of
    files and digests, so the caches and checkpoints of a plain CNN keep their names.
    """

    indices: tuple[int, ...]  # for timm's forward_intermediates; without any, the last four listed modules
    input_size: int  # to which crops are resized
    config_digest: str = ""  # of the config.json, for a backbone from Hugging Face


LayoutChoice = Layout | Literal["auto"] | UnsetType


@dataclass(frozen=True)
class EmbeddingRequest:
    """The embedding settings that the user asked for, in which the precision, size and layout may be unresolved.

    `name` is the backbone as the user wrote it. An empty `weights` means the published ones.
    """

    name: str
    weights: str
    precision: str
    size: int
    crop: CropSettings
    layout: LayoutChoice = "auto"

    def __post_init__(self) -> None:
        if has_known_stages(self.name):
            object.__setattr__(self, "layout", UNSET)

    @property
    def backbone(self) -> str:
        """The backbone's full name, such as resnet50.tv_in1k for resnet50."""
        return find_backbone(self.name).name

    def by_content(self) -> "EmbeddingRequest":
        """Return a copy to use as a cache key: it has the backbone's full name, and the weights file's digest."""
        weights = ""
        if self.weights:
            require_exists(path := Path(self.weights))
            with reporting_decode_errors(path):
                status = path.stat()
                weights = _digest_once(path, file_stamp(status)) if has_settled(status) else file_digest(path)
        return replace(self, name=self.backbone, weights=weights)


@functools.cache
def _digest_once(path: Path, stamp: tuple[int, ...]) -> str:
    """Return a weights file's digest. It is hashed again only when its `stamp` of size and times has changed."""
    return file_digest(path)


@dataclass(frozen=True)
class Recipe:
    """The resolved settings of an embedding: everything that it depends on except the lesion's files."""

    backbone: str
    weights_sha256: str  # of the tensors, whatever file holds them
    published: bool
    precision: str
    size: int
    crop: CropSettings
    stages: tuple[int, ...]  # channels of each pooled stage
    tuned_on: tuple[str, ...] = ()  # pixel digests of the images that the weights were trained on
    layout: Layout | UnsetType = UNSET

    def request(self, weights: str) -> EmbeddingRequest:
        """Return the request that reproduces this recipe. `weights` may be empty only for published weights."""
        if not (weights or self.published):
            raise InputError(f"This {self.backbone} had weights from a file. Name that file with --weights.")
        return EmbeddingRequest(self.backbone, weights, self.precision, self.size, self.crop, self.layout)

    def require_weights(self, sha256: str, source: str) -> None:
        """Raise InputError unless `sha256`, the digest of the weights in `source`, is this recipe's."""
        if sha256 != self.weights_sha256:
            raise InputError(
                f"{source or 'The published file'} holds other weights than the {self.backbone} of this study (SHA-256 "
                f"{sha256[:12]}, not {self.weights_sha256[:12]}). Name the right file with --weights."
            )
