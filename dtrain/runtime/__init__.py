"""The worker and server processes."""
