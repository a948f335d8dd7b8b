"""This package holds HillClimb and Exact, which search for a placement below the first one."""
