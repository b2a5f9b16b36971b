"""Drives the real coordinator through a random cluster's life on a simulated clock, and checks it after every event.

One seed fixes the program, the cluster and the whole schedule of faults.
"""

from support.simulator.simulation import Simulation

__all__ = ["Simulation"]
