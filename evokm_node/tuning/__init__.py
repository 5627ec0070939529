"""From rows to a Model: folds, objectives, and one driver for every search."""
