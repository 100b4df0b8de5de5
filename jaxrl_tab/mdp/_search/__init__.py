"""The search for a fixed point: fast proposals, one certificate, and no derivatives."""
