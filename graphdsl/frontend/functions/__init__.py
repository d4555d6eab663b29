"""Compiling subgraphs as functions, and the nodes that call them."""
