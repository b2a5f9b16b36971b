"""Several jobs as one run: chains and iteration."""

from fastmr.pipeline.rounds import Pipeline

__all__ = ["Pipeline"]
