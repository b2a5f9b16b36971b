"""The `fastmr` command. Results go to stdout; progress, logs and errors go to stderr."""
