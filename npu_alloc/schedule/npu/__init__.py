"""This package searches the schedules for an NPU, and weighs their bytes against their cycles."""
