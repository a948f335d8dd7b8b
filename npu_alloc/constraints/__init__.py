"""This package reads users' memories and rules, and applies them to one model."""
