"""Storage, versioned records and run folders."""
