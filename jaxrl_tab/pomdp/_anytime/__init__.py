"""Heuristic search for two bounds on the value of one POMDP.

The host keeps a growing graph of beliefs, and does the arithmetic of the bounds in float64. The
device does the two scans that compare every belief with every vector and every other belief.
"""
