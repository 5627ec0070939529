"""Seeded random lives for tools/campaign.py.

`bodies`, `work`, `sensors`, `mishaps` and `life` are the simulator, and import nothing of the
product. `run` lives a life through a mapping. `judge` holds its answers against the simulator's
truth, and `reports` its events.
"""
