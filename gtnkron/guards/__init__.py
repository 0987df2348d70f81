"""What says how far to trust an answer: novelty, sets and intervals."""
