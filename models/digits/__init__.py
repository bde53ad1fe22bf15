"""What the digit detectors share: generated scenes, and how a network is trained and evaluated on them."""
