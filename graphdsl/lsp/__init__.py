"""The language server.

Names are read from the text alone, in the server's own process, so they work in half-typed text.
Diagnostics and shapes come from the compiler, in a child process, which TensorFlow may crash.
"""
