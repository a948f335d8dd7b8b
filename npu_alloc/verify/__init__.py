"""This package checks a plan and its written file, independently of the code that made them."""
