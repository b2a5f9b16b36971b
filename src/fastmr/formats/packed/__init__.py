"""Compressed input and archives. Imported only when a file turns out to be one."""
