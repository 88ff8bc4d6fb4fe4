"""A server's chunks, and when it updates them."""
