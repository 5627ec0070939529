"""A kinematic chain from joints to a sensor's readings, and how poses identify it."""
