"""More defects from a few: the CycleGAN, the checks on what it makes, and the cheap remedies."""
