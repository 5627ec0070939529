"""The ROS 2 bridge. Only `bridge.py` and `graph.py` import rclpy."""
