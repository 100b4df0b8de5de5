"""The total reward, where the discount alone does not make the Bellman operator contract.

That is at discount 1, or with a `continuation`. The equation may then have many solutions or none,
so these searches look only at policies that come to an end.
"""
