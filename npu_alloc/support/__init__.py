"""This package holds what every layer needs: errors, files, sizes, text and child processes."""
