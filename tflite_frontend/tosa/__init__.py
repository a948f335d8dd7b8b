"""This package reads a TOSA 1.0 graph into the same records as a TFLite model, and simplifies it.

An operator's kind is its name in the specification, behind "tosa.". The operands that must be known
ahead, such as zero points and shapes, become its options.
"""
