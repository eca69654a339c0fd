"""Tracing a model, finding its layers, and running it on private copies."""
