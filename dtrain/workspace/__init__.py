"""The folder of a run: its status, metrics, outputs and statistics."""
