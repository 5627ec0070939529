"""Ask/tell optimisers. They minimise, own a seeded generator, and never see data."""
