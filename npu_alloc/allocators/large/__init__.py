"""This package holds the methods for problems with thousands of buffers. Few models need them."""
