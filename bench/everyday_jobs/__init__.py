"""The jobs of everyday.py, with a module for each topic.

To add a job, write a function under `@job` that creates its data in the current folder and returns a `Contest`.
"""

from . import clustering, features, queries, tables, text_files
from .contest import JOBS

# Importing a topic registers its jobs.
__all__ = ["JOBS", "clustering", "features", "queries", "tables", "text_files"]
