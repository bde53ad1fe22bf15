"""Rewrites a model so that it computes the same results faster. `pipeline` is the way in."""
