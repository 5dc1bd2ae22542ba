"""`synthesize`: makes more defects of each class, and stores those that pass the checks."""
