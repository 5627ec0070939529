"""A model's body for people and for other programs: its description, its URDF and its MJCF."""
