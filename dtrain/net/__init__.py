"""Nets as graphs, and their execution."""
