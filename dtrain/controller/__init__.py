"""The launcher's side of a run: its state machine, its loop and its watchdog."""
