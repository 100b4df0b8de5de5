"""The search for the optimal strategies of zero-sum matrix games, and their derivatives."""
