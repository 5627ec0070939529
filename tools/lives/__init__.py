"""Seeded random lives for tools/campaign.py.

`bodies`, `work`, `sensors` and `life` are the simulator, and import nothing of the product.
`run` lives a life through a mapping, and `judge` holds the result against the simulator's truth.
"""
