"""The internal forms of series and targets, and the memory that they take."""
