"""One module for each kind of job: its settings, its units of work and its summary."""
