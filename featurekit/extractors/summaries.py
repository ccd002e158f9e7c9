"""An extractor that reads a scan only for its summary (facts and thumbnail), so that it can be checked."""

from featurekit.cohort.reading import SummaryPreprocessor
from featurekit.extractors.base import BaseExtractor
from featurekit.settings import CropSettings
from featurekit.storage import Arrays


class SummaryExtractor(BaseExtractor):
    """Caches only each scan's summary, which is stored with every record. It gives no arrays and no features."""

    name = ".summaries"

    def __init__(self, settings: CropSettings) -> None:
        self._preprocessor = SummaryPreprocessor(settings)

    def preprocessor(self) -> SummaryPreprocessor:
        return self._preprocessor

    def fingerprint(self) -> tuple[SummaryPreprocessor]:
        return (self._preprocessor,)

    def compute(self, material: Arrays) -> Arrays:
        return material

    def folder_name(self) -> str:
        return self.name
