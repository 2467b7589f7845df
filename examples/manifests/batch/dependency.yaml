# `report` starts once `prepare`, a Kubernetes Job, has succeeded.
apiVersion: batch/v1
kind: Job
metadata: {name: prepare}
spec:
  template:
    spec:
      containers:
        - command: [echo, prepared]
---
apiVersion: podyard/v1
kind: Job
metadata: {name: report}
spec:
  after:
    - {job: prepare, condition: Succeeded}
  tasks:
    - template:
        spec:
          containers:
            - command: [echo, reported]
