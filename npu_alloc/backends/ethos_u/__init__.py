"""This package turns a plan into command streams for the Ethos-U55 and U65."""
