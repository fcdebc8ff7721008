"""The parts of `canter tune`."""
