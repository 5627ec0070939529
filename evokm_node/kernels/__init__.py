"""Kernels as one immutable expression tree, with a text form and bounded parameters."""
