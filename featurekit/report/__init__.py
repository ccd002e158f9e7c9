"""Layout: the sections that the analyses have written, as a page, a Word file, CSV files, figures and terminal text.

Nothing here knows an analysis, an outcome or a model. matplotlib is imported only to draw.
"""
