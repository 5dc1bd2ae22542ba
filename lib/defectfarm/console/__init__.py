"""The pages that people use: so far, labelling, while the loop trains in the background."""
