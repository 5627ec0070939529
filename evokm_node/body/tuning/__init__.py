"""Tuning for an arm: the structures that compete, and safety away from the rows."""
