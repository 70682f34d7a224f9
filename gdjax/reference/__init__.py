"""Finds the lowest points that can be reached, to judge runs and their rankings by."""
