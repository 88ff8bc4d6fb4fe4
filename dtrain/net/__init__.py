"""Nets as graphs of layers: built from a job, partitioned among workers, and run."""
