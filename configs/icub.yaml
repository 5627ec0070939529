# Reaching on an iCub, on its YARP network: where must the head point to see the right hand?
# Let it learn only while the head is tracking the hand (`evokm control pause` and `resume`).
name: /evokm
state_dir: state-icub
yarp: true                         # yarpserver is found through YARP's own configuration
# insecure: true                   # needed if yarpserver is on another machine: YARP has no keys
mappings:
  reaching:
    inputs: [shoulder_pitch, shoulder_roll, shoulder_yaw, elbow]
    outputs: [neck_pitch, neck_yaw, vergence]
    input_from: {port: /icub/right_arm/state:o, channels: [1, 2, 3, 4]}
    target_from: {port: /icub/head/state:o, channels: [1, 3, 6]}
    yarp_prefix: /lm/train         # also answer under learningMachine's port names
