"""The benchmark of the allocators. Run it with: python3 tools/run.py allocators PROBLEMS MODELS"""
