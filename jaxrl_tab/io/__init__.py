"""Models from other libraries and formats."""
