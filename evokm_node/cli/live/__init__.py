"""Commands that set up, run or talk to a node."""
