"""This package checks a model's shapes, and restates operators that would run badly as they are."""
