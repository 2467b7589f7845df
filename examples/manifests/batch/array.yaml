# Ten tasks, three at a time. Each has a minute, and two more tries if it fails.
apiVersion: podyard/v1
kind: Job
metadata: {name: sweep}
spec:
  parallelism: 3
  retries: 2
  tasks:
    - count: 10
      template:
        spec:
          activeDeadlineSeconds: 60
          containers:
            - command: [sh, -c, 'echo "task $PODYARD_TASK_INDEX of $PODYARD_JOB"']
              resources:
                requests: {cpu: 100m}
