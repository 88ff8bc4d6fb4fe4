"""From a job's conf to a graph of layers for each phase."""
