"""Bytes on disk: checksummed records, and text as people save it."""
