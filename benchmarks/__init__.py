"""Our solvers beside their peers, in one run and at checked accuracy."""
