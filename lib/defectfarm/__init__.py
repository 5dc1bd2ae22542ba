"""Classify semiconductor defect images from few labels. `defectfarm.api` is the way in."""

__version__ = "0.2.0"
