"""Schedules for a part with no NPU, where every extra operator costs bytes of the arena."""
