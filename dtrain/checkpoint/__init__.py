"""Checkpoints: their format, reader, writer and retention, and params from other files."""
