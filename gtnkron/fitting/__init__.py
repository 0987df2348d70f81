"""One fit, from checked data to a record."""
