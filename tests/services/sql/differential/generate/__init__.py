"""Random tables and statements. The same seed gives the same ones."""
