"""Data sets: opening them as stores of records, ordering the records, and converting them."""
