"""The two classifiers. Pickles name these modules, so they stay where they are."""
