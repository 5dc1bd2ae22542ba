"""Live campaigns: an engineer labels on a page, while the loop trains in the background."""
