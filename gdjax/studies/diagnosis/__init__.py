"""Why a run went as it did: its symptoms, trials at other rates, and the conclusion."""
