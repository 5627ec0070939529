# Only predicts, with the models that the node of reaching.yaml learns.
# It keeps the last one, so it serves on, and restarts, without that node.
name: /control
name_server: tcp://127.0.0.1:7600  # the trainer's
state_dir: state-replica
mappings:
  reaching:
    inputs: 4
    outputs: 3
    follow: /robot/reaching/model:o
