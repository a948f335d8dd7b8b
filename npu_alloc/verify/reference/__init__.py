"""This package runs models on the reference kernels of TFLite Micro and LiteRT."""
