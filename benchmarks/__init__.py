"""Measurements beside other implementations. Run each from the checkout: `python -m benchmarks.<name>`."""
