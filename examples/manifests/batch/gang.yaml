# A leader and two workers, which start together or not at all.
apiVersion: podyard/v1
kind: Job
metadata: {name: ring}
spec:
  gang: {}
  tasks:
    - name: leader
      template:
        spec:
          containers:
            - command: [sh, -c, 'echo "leading $PODYARD_PEERS"']
              resources:
                requests: {cpu: 200m}
    - name: worker
      count: 2
      template:
        spec:
          containers:
            - command:
                - sh
                - -c
                - echo "rank $PODYARD_RANK meets at $PODYARD_GANG_ADDRESS:$PODYARD_GANG_PORT"
              resources:
                requests: {cpu: 100m}
