"""A hardware family says what one design of NPU can do, in which blocks, and how fast.

The planner asks its accelerator's `Family`, and never which family that is. Each family has an
encoder in `backends/ethos_u`, and a model of its own in `verify/simulator`.
"""
