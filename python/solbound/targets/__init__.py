"""From what a user names to the core's workload."""
