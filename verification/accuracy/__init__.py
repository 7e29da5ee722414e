"""Accepted loss: how far a model in lower precision is from its original. Equivalence is judged elsewhere."""
