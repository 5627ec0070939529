"""YARP's own protocol as a second transport for the same ports. Needs no YARP library."""
