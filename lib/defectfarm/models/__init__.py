"""Networks, classical baselines and the training loop."""
