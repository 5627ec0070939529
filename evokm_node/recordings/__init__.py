"""Reads recordings as people and their tools save them (docs/recordings.md)."""
