"""This package has the rules for TOSA's operators, which emit through the same helpers as TFLite's.

A TOSA graph states its arithmetic in integers, so these rules pass its multipliers, shifts and
rounding to the NPU as they are. No operand has a scale. Each rule does the rescalings that
`tflite_frontend/tosa/fusion.py` has fused into its operator: within one operation where the NPU
can, and otherwise through 32-bit temporaries, of which a cascade holds only a few rows.
"""
