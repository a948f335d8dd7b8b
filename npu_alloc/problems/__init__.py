"""This package reads, checks, solves and writes placement problems that have no model."""
