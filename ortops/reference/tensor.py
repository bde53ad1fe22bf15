"""The tensor operators."""
