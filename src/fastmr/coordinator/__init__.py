"""Decides what runs where. Everything here is pure: no clock, socket, file or thread."""
