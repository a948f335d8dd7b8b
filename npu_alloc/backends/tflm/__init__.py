"""This package writes the .tflite files that TFLite Micro runs, with or without an NPU."""
