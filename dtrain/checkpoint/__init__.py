"""The checkpoint format, and reading params from it and from other files."""
