"""A policy as compiled calls, and the agent that users act with."""
