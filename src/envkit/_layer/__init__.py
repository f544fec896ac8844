"""The layer back end: an environment that stands on another, and shows all of it as its own."""
