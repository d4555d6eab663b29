"""The package's version, and the newest spec format that it reads."""

__version__ = "0.2.0"
SPEC_FORMAT = 1
