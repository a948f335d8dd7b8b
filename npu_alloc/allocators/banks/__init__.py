"""This package spreads buffers over several memories."""
