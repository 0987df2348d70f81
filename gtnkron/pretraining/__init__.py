"""How the shipped encoder is trained: ``python -m gtnkron.pretraining FOLDER``."""
