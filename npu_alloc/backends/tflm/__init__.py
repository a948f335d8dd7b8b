"""Writes a model that stock TFLite Micro runs on a CPU."""
