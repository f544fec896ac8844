"""Talking to package indexes: HTTP, logins, listings and metadata."""
