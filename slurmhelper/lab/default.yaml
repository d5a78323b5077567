cluster: demo
providers:
  here: {type: local, boot_time: 1s}
nodesets:
  cpu:
    cpus: 8
    memory: 16G
    static_node_count: 1
    max_dynamic_node_count: 8
  gpu:
    cpus: 8
    memory: 16G
    max_dynamic_node_count: 2
    accelerator: {kind: gpu, count: 4}
  npu:
    cpus: 32
    memory: 64G
    max_dynamic_node_count: 4
    accelerator: {kind: npu, topology: atlas-800}
  tpu:
    cpus: 8
    memory: 16G
    max_dynamic_node_count: 8
    accelerator: {kind: tpu, type: v5litepod-16}
