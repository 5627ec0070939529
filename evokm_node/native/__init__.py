"""Plans: models as flat lists of vector steps, and the C that runs them."""
