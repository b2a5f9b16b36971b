"""What travels between processes: framing, authentication and the messages."""
