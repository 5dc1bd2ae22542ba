"""The CycleGAN of Alam and Kehtarnavaz, which learns to turn good images into defective ones."""
