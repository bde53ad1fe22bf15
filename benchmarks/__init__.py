"""Measurements beside other implementations. They need an editable install, such as `scripts/test` makes."""
