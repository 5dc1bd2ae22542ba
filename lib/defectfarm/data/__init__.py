"""Images, manifests, splits, stored data sets and generated demo data."""
