"""Runs one worker's parts of a net."""
