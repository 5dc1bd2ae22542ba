"""Metrics, intervals, paired comparisons and calibration."""
