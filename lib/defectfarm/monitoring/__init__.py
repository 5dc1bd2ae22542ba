"""What is known of a model in use: counts, alarms, the log of its answers, and wafers' clusters."""
