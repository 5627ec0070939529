"""Continuous learning without I/O: rows, commands and results go in; jobs and events come out."""
