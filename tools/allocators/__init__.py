"""This package benchmarks the allocators: python3 tools/run.py allocators PROBLEMS MODELS"""
