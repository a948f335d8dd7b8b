"""This package turns a plan into command streams. Each hardware family has its own `Encoder`."""
