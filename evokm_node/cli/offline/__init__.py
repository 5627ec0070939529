"""Commands that work on recordings and model files, with no node."""
