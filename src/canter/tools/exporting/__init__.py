"""The parts of `canter.export`."""
