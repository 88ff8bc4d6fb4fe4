"""Sockets, pipes and shared memory."""
