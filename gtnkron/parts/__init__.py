"""What predicts: the networks and the ridges."""
