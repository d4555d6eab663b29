"""What users write: pydantic models of specs, their entries and every op."""
