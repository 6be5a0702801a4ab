"""Statements and tables as immutable trees, which render to the SQL of either engine."""
