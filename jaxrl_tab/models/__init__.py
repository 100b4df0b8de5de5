"""The model types, and what makes one valid."""
