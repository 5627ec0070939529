"""The node and its bridge: ros2 launch configs/evokm.launch.py config:=configs/ros-arm.yaml"""

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess
from launch.substitutions import LaunchConfiguration


def generate_launch_description() -> LaunchDescription:
    config, namespace, simulated = map(LaunchConfiguration, ("config", "namespace", "use_sim_time"))
    remapped = ["--ros-args", "-r", ["__ns:=", namespace], "-p", ["use_sim_time:=", simulated]]
    return LaunchDescription(
        [
            DeclareLaunchArgument("config", description="the node's configuration file"),
            DeclareLaunchArgument("namespace", default_value="/"),
            DeclareLaunchArgument("use_sim_time", default_value="false"),
            ExecuteProcess(cmd=["evokm", "serve", config], output="screen", respawn=True),
            ExecuteProcess(cmd=["evokm", "ros", config, *remapped], output="screen", respawn=True),
        ]
    )
