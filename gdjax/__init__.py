import jax
jax.config.update("jax_enable_x64", True)
from gdjax.lesson import *
from gdjax.engines.recording import descend
from gdjax.engines.check import check_gradient
from gdjax.engines.curvature import curvature
from gdjax.studies.sweep import sweep
from gdjax.studies.diagnose import diagnose
