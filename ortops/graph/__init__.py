"""What every tool uses to load, walk, match, build and save graphs."""
