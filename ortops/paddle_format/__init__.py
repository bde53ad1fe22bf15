"""Reads the files of a Paddle inference model, for the exporter and the validator. Paddle is not needed."""
