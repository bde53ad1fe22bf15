"""Draws small Paddle programs, and lets one release of Paddle save them and run the saved files.

    python -m support.paddle_cases FOLDER SEEDS [PATTERN...]

Run it in tests/, with any Python that has Paddle and NumPy: down to Python 3.7 with Paddle 1.8. Each case
becomes a folder `<family>-<seed>` with the model and an io.npz. One that Paddle itself rejects has only
`error.txt`. The patterns select families by name.
"""
