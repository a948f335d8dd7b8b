"""The cost model estimates the bytes that kernels and transfers move, and how long they take.

It prices a plan before anything is encoded, and any compiled stream, ours or Vela's, alike.
"""
