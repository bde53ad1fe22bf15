"""Running models: the compiled library, the devices, sessions and their timing."""
