"""Runs one task inside a toolchain: a request JSON in, files and a result JSON out. Python 3.7 and later."""
