"""A local page and Prometheus metrics, from a node's public ports (the monitor extra)."""
