# Two mappings that learn straight from sensor ports, with no program in between.
name: /robot
state_dir: state-sensors
mappings:
  reaching:
    inputs:
      - {name: shoulder_pitch, limits: [-95, 95]}  # a row outside its limits is a fault
      - shoulder_roll
      - {name: shoulder_yaw, period: 360}          # -180 and 180 are the same angle
      - elbow
    outputs: [neck_yaw, neck_pitch, vergence]
    input_from: /arm/state:o       # its messages carry these names, or exactly four values
    target_from:
      port: /head/state:o
      channels: [3, 1, 6]          # numbers from 1, or the sensor's own names

  forces:
    inputs: [q1, q2, dq1, dq2]
    outputs: [fx, fy, torque]
    input_from:                    # several ports fill the inputs in this order
      - {port: /arm/state:o, channels: [1, 2]}
      - {port: /arm/speed:o, channels: [1, 2]}
    target_from: {port: /wrist/force:o, channels: [1, 2, 6]}
    max_gap: 5e-2                  # seconds across which a stream is still interpolated
    learning:
      window: 8000                 # rows kept
    tuning:                        # any setting of `evokm tune`
      kernel: ard + 0.1*linear
      groups: 1-2/3                # the torque gets hyperparameters of its own
