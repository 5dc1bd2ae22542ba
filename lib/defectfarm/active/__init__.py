"""Query strategies, the spatial filter and the active learning loop."""
