"""Code that users write: its contracts, its files and its settings."""
