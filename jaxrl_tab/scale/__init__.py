"""Batches and models that outgrow one device."""
