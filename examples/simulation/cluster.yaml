# Four nodes with four GPUs each, and two teams that are each guaranteed half of them.
apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status:
  capacity: {cpu: 32, memory: 128Gi, nvidia.com/gpu: 4}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-2}
status:
  capacity: {cpu: 32, memory: 128Gi, nvidia.com/gpu: 4}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-3}
status:
  capacity: {cpu: 32, memory: 128Gi, nvidia.com/gpu: 4}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-4}
status:
  capacity: {cpu: 32, memory: 128Gi, nvidia.com/gpu: 4}
---
apiVersion: podyard/v1
kind: Queue
metadata: {name: research}
spec:
  guarantee: {nvidia.com/gpu: 8}
---
apiVersion: podyard/v1
kind: Queue
metadata: {name: product}
spec:
  guarantee: {nvidia.com/gpu: 8}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: urgent}
value: 1000
