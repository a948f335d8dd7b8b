"""This package holds a plan to its budgets and to a baseline."""
