"""This package chooses the order of passes, their cascades, weight buffers, layouts and banks."""
