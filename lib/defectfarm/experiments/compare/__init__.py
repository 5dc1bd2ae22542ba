"""`compare`: anomaly detectors × augmentations × seeds, judged on real test images."""
