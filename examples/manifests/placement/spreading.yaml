# The two "web" pods go to different zones, although north-1 has far more room.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata:
      name: north-1
      labels: {example: spreading, topology.kubernetes.io/zone: north}
    status:
      capacity: {cpu: 64, memory: 256Gi}
  - apiVersion: v1
    kind: Node
    metadata:
      name: south-1
      labels: {example: spreading, topology.kubernetes.io/zone: south}
    status:
      capacity: {cpu: 2, memory: 8Gi}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: web-1
      labels: {app: web}
    spec: &web
      nodeSelector: {example: spreading}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: {app: web}
      containers:
        - name: main
          resources:
            requests: {cpu: 1}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: web-2
      labels: {app: web}
    spec: *web
