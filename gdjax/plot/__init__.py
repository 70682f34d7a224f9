"""Figures. Each takes `ax`, returns its Axes or animation, and changes no global style."""

from gdjax.plot.curves import convergence, step_error
from gdjax.plot.landscape import path, surface
from gdjax.plot.maps import sweep
from gdjax.plot.motion import animate

__all__ = ["animate", "convergence", "path", "step_error", "surface", "sweep"]
