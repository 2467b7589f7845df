# A morning's work: podyard simulate -f examples/simulation --profile default-scheduler,binpack
apiVersion: podyard/v1
kind: Job
metadata:
  name: serve
  annotations: {podyard/run-time: forever}
spec:
  keepRunning: true
  tasks:
    - count: 4
      template:
        spec:
          queue: product
          gpu: {shareMilli: 500}
          containers:
            - resources:
                requests: {cpu: 2, memory: 8Gi}
---
apiVersion: podyard/v1
kind: Job
metadata:
  name: sweep
  annotations: {podyard/arrival: 5m, podyard/run-time: 25m}
spec:
  tasks:
    - count: 60
      template:
        spec:
          queue: research
          containers:
            - resources:
                requests: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}
---
apiVersion: podyard/v1
kind: Job
metadata:
  name: train
  annotations: {podyard/arrival: 40m, podyard/run-time: 1h}
spec:
  gang: {}
  tasks:
    - count: 2
      template:
        spec:
          queue: product
          containers:
            - resources:
                requests: {cpu: 24, memory: 96Gi, nvidia.com/gpu: 4}
---
apiVersion: podyard/v1
kind: Job
metadata:
  name: evaluate
  annotations: {podyard/arrival: 40m}
spec:
  after: [{job: train}]
  tasks:
    - count: 8
      template:
        spec:
          queue: product
          activeDeadlineSeconds: 900
          containers:
            - resources:
                requests: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}
---
apiVersion: podyard/v1
kind: Job
metadata:
  name: deadline
  annotations: {podyard/arrival: 1h, podyard/run-time: 20m}
spec:
  tasks:
    - count: 1
      template:
        spec:
          queue: research
          priorityClassName: urgent
          containers:
            - resources:
                requests: {cpu: 16, memory: 64Gi, nvidia.com/gpu: 4}
