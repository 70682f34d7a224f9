"""How results print, in a terminal and in a notebook. Importing this registers the layouts."""

from gdjax.reports import results

__all__ = ["results"]
