# In the form of `kubectl get nodes,pods -A -o yaml`. "encode" waits: worker-1 has 2.5 of the 4 CPUs
# that it needs, worker-2 is cordoned, and it does not tolerate the taint of control-1.
apiVersion: v1
kind: List
metadata:
  resourceVersion: ""
items:
- apiVersion: v1
  kind: Node
  metadata:
    name: control-1
    labels:
      kubernetes.io/hostname: control-1
    resourceVersion: "4101"
  spec:
    podCIDR: 10.244.0.0/24
    taints:
    - effect: NoSchedule
      key: node-role.kubernetes.io/control-plane
  status:
    allocatable: {cpu: "8", memory: 16Gi, pods: "110"}
    capacity: {cpu: "8", memory: 16Gi, pods: "110"}
    conditions:
    - {type: Ready, status: "True", reason: KubeletReady}
- apiVersion: v1
  kind: Node
  metadata:
    name: worker-1
    labels:
      kubernetes.io/hostname: worker-1
    resourceVersion: "4102"
  spec:
    podCIDR: 10.244.1.0/24
  status:
    allocatable: {cpu: 7500m, memory: 30Gi, pods: "110"}
    capacity: {cpu: "8", memory: 32Gi, pods: "110"}
    conditions:
    - {type: Ready, status: "True", reason: KubeletReady}
- apiVersion: v1
  kind: Node
  metadata:
    name: worker-2
    labels:
      kubernetes.io/hostname: worker-2
    resourceVersion: "4103"
  spec:
    podCIDR: 10.244.2.0/24
    unschedulable: true
    taints:
    - effect: NoSchedule
      key: node.kubernetes.io/unschedulable
      timeAdded: "2025-09-01T08:30:00Z"
  status:
    allocatable: {cpu: 7500m, memory: 30Gi, pods: "110"}
    capacity: {cpu: "8", memory: 32Gi, pods: "110"}
    conditions:
    - {type: Ready, status: "True", reason: KubeletReady}
- apiVersion: v1
  kind: Pod
  metadata:
    name: search
    namespace: default
    creationTimestamp: "2025-09-01T08:00:00Z"
    resourceVersion: "3950"
  spec:
    containers:
    - name: main
      image: example.com/search:2.1
      resources:
        requests: {cpu: "5", memory: 8Gi}
    nodeName: worker-1
    priority: 0
    restartPolicy: Always
    schedulerName: default-scheduler
  status:
    phase: Running
    qosClass: Burstable
    startTime: "2025-09-01T08:00:02Z"
- apiVersion: v1
  kind: Pod
  metadata:
    name: encode
    namespace: default
    creationTimestamp: "2025-09-01T09:00:00Z"
    resourceVersion: "4110"
  spec:
    containers:
    - name: main
      image: example.com/encode:1.4
      resources:
        requests: {cpu: "4", memory: 4Gi}
    priority: 0
    restartPolicy: Never
    schedulerName: default-scheduler
  status:
    phase: Pending
    qosClass: Burstable
    conditions:
    - {type: PodScheduled, status: "False", reason: Unschedulable}
