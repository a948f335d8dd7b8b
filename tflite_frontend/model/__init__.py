"""This package turns the bytes of a .tflite file into a `Model`, and a `Model` into bytes."""
