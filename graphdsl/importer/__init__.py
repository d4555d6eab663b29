"""Model to Spec: an existing graph, written as a person would write it."""

from graphdsl.importer.root import Imported, import_model
from graphdsl.importer.saving import save

__all__ = ["Imported", "import_model", "save"]
