"""Ray: its start-up, and the executors that run a job's units of work."""
