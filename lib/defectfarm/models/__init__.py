"""The model interface and its registry, backbones, classifiers and anomaly detectors."""
