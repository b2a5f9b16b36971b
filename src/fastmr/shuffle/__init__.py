"""Moves map output and input bytes between hosts over TCP, without decoding them."""
