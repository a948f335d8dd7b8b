"""This file keeps the top-level `tests` package that tosa-tools installs from hiding ours."""
