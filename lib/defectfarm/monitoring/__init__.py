"""What is known of a model in use: the log of its answers, and clusters on wafers."""
