"""The parameter server. It knows params, chunks and updates, and nothing of models or data."""
