"""Programs as a job's functions: `Command`, `Dataset.pipe`, and Hadoop Streaming's contract for `fastmr stream`."""
