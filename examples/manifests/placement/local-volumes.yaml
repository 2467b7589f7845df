# "database" goes to store-2, the only node with a volume for its claim, which is bound with it.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: v1
kind: Node
metadata:
  name: store-1
  labels: {kubernetes.io/hostname: store-1}
status:
  capacity: {cpu: 8, memory: 32Gi}
---
apiVersion: v1
kind: Node
metadata:
  name: store-2
  labels: {kubernetes.io/hostname: store-2}
status:
  capacity: {cpu: 8, memory: 32Gi}
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: store-2-nvme
spec:
  storageClassName: local
  capacity: {storage: 500Gi}
  accessModes: [ReadWriteOnce]
  local: {path: /mnt/nvme}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: kubernetes.io/hostname, operator: In, values: [store-2]}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tables
spec:
  storageClassName: local
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 200Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: database
spec:
  volumes:
    - name: tables
      persistentVolumeClaim: {claimName: tables}
  containers:
    - name: main
