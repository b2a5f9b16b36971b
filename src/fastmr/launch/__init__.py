"""Starts agents: on this machine, over ssh, on Ray, or by waiting for them to join."""
