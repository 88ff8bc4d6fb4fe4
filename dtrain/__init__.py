"""Distributed parameter-server training. The `dtrain` command is the public interface."""
