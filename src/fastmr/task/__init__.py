"""Tasks: functions from a spec to a result. Nothing here opens a socket."""
