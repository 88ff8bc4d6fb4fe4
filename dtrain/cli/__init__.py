"""The commands and the terminal display."""
