"""The run folder: claiming it, its checkpoints, and going on from them."""
