"""Running an algorithm on an env: the loop, compilation, evaluation, logs and files."""
