"""This package turns a schedule's steps into live ranges, and one `Problem` for each bank."""
