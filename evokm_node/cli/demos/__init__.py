"""Commands that run a simulated robot."""
