"""Changing a graph: the editor, and the assembler of new nodes."""
