"""This package reads models that Vela or npu-alloc has compiled, and reports what they ask for."""
