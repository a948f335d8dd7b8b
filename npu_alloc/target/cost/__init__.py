"""The cost model estimates the bytes that kernels and transfers move, and how long they take.

It prices a plan before anything is encoded, and any compiled stream, ours or Vela's, alike.
It prices the NPU alone, and was not checked on silicon.

A port's width goes by the accelerator, where Vela goes by the system config's name. The fetching of
commands counts, and `max_reads` and `max_writes` do so only for a U85. Searches add a penalty for
the constants' bus, which the CPU's code shares, but finished plans are compared by their cycles
alone.
"""
