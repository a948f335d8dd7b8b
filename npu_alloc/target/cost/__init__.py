"""The cost model: what a kernel or a transfer moves, and about how long a run of them takes.

It prices a plan before anything is encoded, and any compiled stream, ours or Vela's, alike.
"""
