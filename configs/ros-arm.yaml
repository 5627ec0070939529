# A UR arm's dynamics on ROS 2, from the /joint_states that its driver publishes.
# Run `evokm serve` and `evokm ros` on this file, or launch configs/evokm.launch.py.
name: /robot
state_dir: state-arm
mappings:
  arm:
    inputs: [q1, q2, q3, q4, q5, q6, dq1, dq2, dq3, dq4, dq5, dq6]
    derive: [dq1, dq2, dq3, dq4, dq5, dq6]   # JointState has no accelerations
    outputs: [e1, e2, e3, e4, e5, e6]
    blend: 0.2
    ros:
      inputs:
        - topic: /joint_states
          field: position
          names: &joints             # your joints, from the base outwards
            - shoulder_pan_joint
            - shoulder_lift_joint
            - elbow_joint
            - wrist_1_joint
            - wrist_2_joint
            - wrist_3_joint
        - {topic: /joint_states, field: velocity, names: *joints}
      outputs:
        - {topic: /joint_states, field: effort, names: *joints}
      # The URDF gives the geometry and the force's frame, and checks effort_unit (the urdf extra).
      # description: /robot_description
      # Feed-forward needs the next two. The driver reports either N·m or currents, as its version
      # and use_currents_as_efforts decide: see "UR arms" in docs/ros.md.
      # effort_unit: Nm                   # or current, with the mapping's torque_scale
      # robot_compensates_gravity: true
