"""What runs on each host: one agent, and one process for each task slot."""
