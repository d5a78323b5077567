# For prometheus-mqtt-exporter: a gauge for each node, from its retained state.
mqtt:
  server: tcp://localhost:1883
  topic_path: slurmhelper/+/state/+
  qos: 1
cache:
  timeout: -1
metrics:
  - prom_name: slurmhelper_node_state
    mqtt_name: state
    help: The node's state, as a number.
    type: gauge
    omit_timestamp: true
    string_value_mapping:
      map:
        UNPROVISIONED: 0
        CREATING: 1
        ACTIVE: 2
        SUSPENDING: 3
        SUSPENDED: 4
        REPAIRING: 5
        FAILED: 6
        DELETING: 7
