# "ledger" and "sweep" fill shared-1. A pod of the class "urgent" that needs 2 CPUs there preempts
# "sweep", since the budget protects "ledger".
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: urgent
value: 1000
description: May preempt batch work.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: batch
value: 10
preemptionPolicy: Never
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ledger
spec:
  minAvailable: 1
  selector:
    matchLabels: {app: ledger}
---
apiVersion: v1
kind: Node
metadata:
  name: shared-1
  labels: {example: priorities}
status:
  capacity: {cpu: 4, memory: 16Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: ledger
  labels: {app: ledger}
spec:
  priorityClassName: batch
  nodeSelector: {example: priorities}
  containers:
    - name: main
      resources:
        requests: {cpu: 2}
---
apiVersion: v1
kind: Pod
metadata:
  name: sweep
spec:
  priorityClassName: batch
  nodeSelector: {example: priorities}
  containers:
    - name: main
      resources:
        requests: {cpu: 2}
