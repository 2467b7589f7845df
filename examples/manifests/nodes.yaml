# Two nodes with no agent. Podyard places pods on them, and a platform of your own runs the pods.
apiVersion: v1
kind: Node
metadata:
  name: cpu-1
  labels:
    topology.kubernetes.io/zone: east
status:
  capacity:
    cpu: 16
    memory: 64Gi
  allocatable:
    cpu: 15500m
    memory: 60Gi
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  labels:
    topology.kubernetes.io/zone: west
    accelerator: a100
status:
  capacity:
    cpu: 32
    memory: 256Gi
    nvidia.com/gpu: 4
