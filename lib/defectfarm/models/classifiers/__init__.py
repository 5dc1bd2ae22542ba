"""The classifiers that a job can name."""
