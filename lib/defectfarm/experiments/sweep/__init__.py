"""`sweep`: Optuna searches any fields of another job. Each trial is one unit of work."""
