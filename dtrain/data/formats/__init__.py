"""Readers and writers of file formats. `dtrain.data.store` chooses among the readers."""
