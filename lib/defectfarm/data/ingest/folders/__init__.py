"""A folder as a source: which layout it has, and what becomes of each of its files."""
