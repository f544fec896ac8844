"""Everything that envkit knows about uv: its flags, its variables, its messages and its files."""
