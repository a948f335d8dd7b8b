"""This package builds TOSA graphs for the tests and the fuzzer, and compares plans with Vela's."""
