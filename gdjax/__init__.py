import jax
jax.config.update("jax_enable_x64", True)
from gdjax.lesson import *
from gdjax.engines.recording import descend
