# The smallest node: four arm joints in, three head joints out.
# Programs send rows to /robot/reaching/train:i and ask /robot/reaching/predict:io.
name: /robot                       # the prefix of every port
name_server: tcp://127.0.0.1:7600  # served by the node, unless one answers there already
state_dir: state                   # rows and models; relative to this file
mappings:
  reaching:
    inputs: 4                      # a count, or a list of names
    outputs: 3
