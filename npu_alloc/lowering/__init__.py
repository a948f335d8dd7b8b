"""This package rewrites TFLite operators into operations that an Ethos-U has.

`model.lower_model` calls a rule for each operator. To add an operator, write its rule in the module
of its family (`activations.lower_abs` is the shortest) and list it in `rules.py`. `context.py` says
what a rule can do. List the operator in `tflite_frontend.normalise.shapes` too, so that its shapes
are checked before the rule sees them.
"""
