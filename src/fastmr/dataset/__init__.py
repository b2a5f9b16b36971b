"""Datasets: chains of steps that compile to jobs and rounds. This is a client of the engine."""
