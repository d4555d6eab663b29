"""Checks that TensorFlow lacks: what it accepts in a graph and then fails on, or gets wrong."""
