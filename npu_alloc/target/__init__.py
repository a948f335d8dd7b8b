"""This package describes what a model runs on: the accelerator, its memories and TFLite Micro."""
