"""Corpora, features and models of the speech recipes."""
