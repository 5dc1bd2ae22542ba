"""`simulate`: active learning against known labels, for each arm and seed."""
