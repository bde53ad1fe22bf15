"""Measurements beside other implementations: `python -m benchmarks.<name>`, after `scripts/test`."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
