# "render" tolerates the taint and goes to render-1. "report" does not, and waits.
apiVersion: v1
kind: Node
metadata:
  name: render-1
  labels: {example: taints}
spec:
  taints:
    - {key: dedicated, value: render, effect: NoSchedule}
status:
  capacity: {cpu: 8, memory: 32Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: render
spec:
  nodeSelector: {example: taints}
  tolerations:
    - {key: dedicated, operator: Equal, value: render, effect: NoSchedule}
  containers:
    - name: main
---
apiVersion: v1
kind: Pod
metadata:
  name: report
spec:
  nodeSelector: {example: taints}
  containers:
    - name: main
