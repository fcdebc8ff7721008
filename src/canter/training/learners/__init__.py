"""When to learn, from which steps, and who takes them."""
