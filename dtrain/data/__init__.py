"""Stores of records, and the order in which they are read."""
