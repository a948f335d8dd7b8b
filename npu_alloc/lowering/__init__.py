"""Rewrites operators into operations that the Ethos-U55 and U65 have."""
