"""From a graph to the parts that each worker runs."""
