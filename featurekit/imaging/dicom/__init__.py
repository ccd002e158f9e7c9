"""DICOM: headers, their grouping into series, the geometry of a stack, and pixels."""
