"""Runs rounds. It decides nothing about tasks or hosts: a message becomes an event, and a command becomes an effect.

Read it in this order: `run`, `round`, `loop`, `fleet`.
"""
