"""Agents, and how they are started, supplied with files, installed and checked."""
