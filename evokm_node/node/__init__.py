"""The process: configuration, ports, workers and the state folder around the learners."""
