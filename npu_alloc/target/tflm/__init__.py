"""This package models TFLite Micro's kernels and the arena that it needs. Start at `arena`."""
