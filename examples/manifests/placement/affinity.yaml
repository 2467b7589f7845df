# "cache" needs an SSD and goes to ssd-1. "api" follows it, and "backup" keeps away, on hdd-1.
apiVersion: v1
kind: Node
metadata:
  name: ssd-1
  labels: {example: affinity, disk: ssd, kubernetes.io/hostname: ssd-1}
status:
  capacity: {cpu: 8, memory: 32Gi}
---
apiVersion: v1
kind: Node
metadata:
  name: hdd-1
  labels: {example: affinity, disk: hdd, kubernetes.io/hostname: hdd-1}
status:
  capacity: {cpu: 8, memory: 32Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: cache
  labels: {app: cache}
spec:
  nodeSelector: {example: affinity}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: disk, operator: In, values: [ssd, nvme]}
  containers:
    - name: main
---
apiVersion: v1
kind: Pod
metadata:
  name: api
spec:
  nodeSelector: {example: affinity}
  affinity:
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels: {app: cache}
  containers:
    - name: main
---
apiVersion: v1
kind: Pod
metadata:
  name: backup
spec:
  nodeSelector: {example: affinity}
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels: {app: cache}
  containers:
    - name: main
