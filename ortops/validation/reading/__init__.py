"""From a model's outputs to detections: what a layout is, how one is recognised, and how it is read."""
