"""pyradiomics' 107 features, for every row of a manifest: what radiomics.py compares with.

    PYTHON_WITH_PYRADIOMICS -I benchmarks/pyradiomics_features.py MANIFEST '{"binWidth": 25}' OUT.json

With the setting "sigma", it measures those scales of the LoG and the wavelet's bands too.
Without -I, this folder's radiomics.py would be imported in place of the library.
"""

import csv
import json
import logging
import sys
from pathlib import Path

import SimpleITK as sitk
from radiomics import featureextractor, setVerbosity

if __name__ == "__main__":
    manifest, settings, out = Path(sys.argv[1]), json.loads(sys.argv[2]), Path(sys.argv[3])
    setVerbosity(logging.ERROR)
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    # Its diagnostics hash the whole image, which is not work that featurekit is asked for.
    extractor = featureextractor.RadiomicsFeatureExtractor(**settings, additionalInfo=False)
    if "sigma" in settings:
        extractor.enableImageTypes(Wavelet={}, LoG={})
    lesions = []
    with manifest.open() as file:
        for row in csv.DictReader(file):
            try:
                features = extractor.execute(row["image"], row["mask"])
            except ValueError as error:
                print(f"Refused {row['mask']}: {error}")
                features = {}
            lesions.append({name.removeprefix("original_"): float(value) for name, value in features.items()})
    out.write_text(json.dumps(lesions))
