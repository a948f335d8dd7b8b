"""This package plans models that take turns in one arena."""
