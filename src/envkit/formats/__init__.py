"""The files that users give envkit: one detector, and one module for each format."""
