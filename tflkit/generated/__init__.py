"""Modules that the scripts in schema/ write. Never edit them."""
