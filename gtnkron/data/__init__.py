"""From users' input to batches: reading, checking, scaling, splitting and augmenting."""
