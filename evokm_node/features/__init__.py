"""From measured signals to a model's inputs. The tuner, the node and the readers share this."""
