"""This package has what is particular to the Ethos-U55 and U65."""
