"""Updaters, learning-rate schedules and initialisers."""
