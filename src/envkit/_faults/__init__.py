"""Whose fault it is that a program does not start, or a package does not build. Nothing here does any I/O.

`Evidence` goes in, and typed `Cause`s come out, each with its suspects and cures. `reporting` makes findings of them.
"""
