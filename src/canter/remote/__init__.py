"""Objects that run elsewhere: in a process, in a thread or on a Ray cluster."""
