"""Detectors built on our operators, with their pre- and post-processing."""
