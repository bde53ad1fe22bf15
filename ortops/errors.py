"""The errors that ortops raises on purpose."""


class OrtopsError(ValueError):
    """Bad input or usage. The message names the cause; the command prints it and exits with status 2."""
