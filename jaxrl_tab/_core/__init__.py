"""Machinery that knows nothing about any one kind of model."""
