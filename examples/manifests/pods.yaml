# With nodes.yaml: "prepare" goes to cpu-1, "train" to gpu-1, and "train-large" waits for GPUs.
apiVersion: v1
kind: Pod
metadata:
  name: prepare
  labels:
    stage: prepare
spec:
  nodeSelector:
    topology.kubernetes.io/zone: east
  containers:
    - name: main
      command: [sh, -c, "echo preparing shard $SHARD"]
      env:
        - name: SHARD
          value: "7"
      resources:
        requests:
          cpu: 0.5
          memory: 512Mi
---
apiVersion: v1
kind: Pod
metadata:
  name: train
  labels:
    stage: train
spec:
  priority: 100
  restartPolicy: OnFailure
  containers:
    - name: main
      command: [sh, -c, "echo training on $CUDA_VISIBLE_DEVICES"]
      resources:
        requests:
          cpu: 8
          memory: 32Gi
        limits:
          nvidia.com/gpu: 2
---
apiVersion: v1
kind: Pod
metadata:
  name: train-large
  labels:
    stage: train
spec:
  containers:
    - name: main
      command: [sh, -c, "echo training on $CUDA_VISIBLE_DEVICES"]
      resources:
        limits:
          nvidia.com/gpu: 8
