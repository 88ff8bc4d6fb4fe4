"""Who computes and stores what: pure functions of the job and the cluster."""
