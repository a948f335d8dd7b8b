"""This package joins the stages into one flow, from a model to a plan and then a file."""
