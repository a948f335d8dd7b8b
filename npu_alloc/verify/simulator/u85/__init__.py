"""This package has what is particular to the Ethos-U85."""
