"""A simulated humanoid that looks at its hand, standing in for the thesis' Reaching recordings."""
