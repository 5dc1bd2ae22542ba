"""The training loop, and what it is given: settings, crops and a context."""
