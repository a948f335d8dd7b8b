"""This package checks a plan without running it. It shares no logic with the planner."""
