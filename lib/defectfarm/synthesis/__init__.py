"""More defects from a few: transplants, the CycleGAN, checks on both, and the cheap remedies."""
