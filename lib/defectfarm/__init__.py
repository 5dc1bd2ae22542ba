"""Classify semiconductor defect images from few labels. `defectfarm.api` is the way in."""

__version__ = "0.1.0"
