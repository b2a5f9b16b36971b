"""A job's code: how it is packed for the workers, loaded there, and told apart from other code."""
