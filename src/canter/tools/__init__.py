"""What surrounds training: checking envs, plots, videos, export and tuning."""
