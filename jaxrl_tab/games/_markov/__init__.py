"""The algorithms for one stochastic game, which see it as an MDP over joint actions."""
