"""Placement problems that come from outside, with no model: their files, checks and solving."""
