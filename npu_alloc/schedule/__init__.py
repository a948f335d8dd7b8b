"""Chooses the order of passes, their cascades, weight buffers, layouts and what a cache holds."""
