"""The forward and backward recursions over sequences of actions and observations.

`groups` sorts a batch by model. For each model, `passes` runs `scaled` on all its sequences, and
repeats in `exponents` those for which an underflow may have mattered.
"""
