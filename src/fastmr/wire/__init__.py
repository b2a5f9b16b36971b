"""What travels between processes: framing, TLS and the messages."""
