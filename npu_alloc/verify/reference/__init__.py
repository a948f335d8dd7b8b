"""The reference kernels: TFLite Micro's and LiteRT's, each run in a child process."""
