"""What predicts and is saved: the screen, the scaling, the parts and their weights."""
