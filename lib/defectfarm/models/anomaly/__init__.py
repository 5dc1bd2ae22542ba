"""Anomaly detectors: models that tell good from defective when defects are rare."""
