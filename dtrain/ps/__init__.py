"""The parameter server's state machine and its client."""
