"""Training through skorch, and the devices that it runs on."""
