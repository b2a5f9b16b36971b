"""The MapReduce paper's experiments, on the sort benchmark's records. All of it runs as ordinary jobs."""
