"""The two estimators, and what they share."""
