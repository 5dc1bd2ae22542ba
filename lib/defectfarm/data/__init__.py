"""Images and their crops, the readers of sources, stored data sets and demo data."""
