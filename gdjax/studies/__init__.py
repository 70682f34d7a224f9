"""Studies made of runs: the lesson, sweeps, diagnoses, comparisons and fits."""
