"""This package feeds mutated files to the command, and reports any that it does not survive."""
