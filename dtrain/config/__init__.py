"""Reading and checking job.conf and cluster.conf."""
