"""torch and SciPy, each behind one adapter, and optax optimizers with torch's conventions."""
