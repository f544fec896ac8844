"""Putting environments on workers."""
