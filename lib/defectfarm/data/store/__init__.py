"""Stored data sets: their records, versions, splits and lineage."""
