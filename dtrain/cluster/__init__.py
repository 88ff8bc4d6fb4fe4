"""The launcher, the agents and the workspace."""
