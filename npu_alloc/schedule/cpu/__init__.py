"""This package schedules for a part with no NPU, where every extra operator costs arena bytes.

It saves bytes by running spans of operators in stripes. `survey` measures the program, `forecast`
estimates the ways to stripe one span, and `choosing` picks the spans. `stripe_rewrite` writes them
as stock operators, `placing` places the result, and `tradeoff` judges it by its whole arena.
"""
