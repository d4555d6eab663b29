"""The package's version, and the newest spec format that it reads."""

__version__ = "0.1.0"
SPEC_FORMAT = 1
