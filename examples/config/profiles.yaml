# podyard serve --config examples/config/profiles.yaml
# A pod chooses with spec.schedulerName. The built-in classic, binpack and gpu-pack stay available.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  # Pods that name no scheduler keep off the GPU pool.
  - schedulerName: default-scheduler
    pluginConfig:
      - name: NodeAffinity
        args:
          addedAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms:
                - matchExpressions:
                    - {key: pool, operator: NotIn, values: [gpu]}

  # Fills one GPU node before the next, so that whole nodes stay free for big jobs.
  - schedulerName: gpu
    plugins:
      score:
        disabled:
          - name: NodeResourcesBalancedAllocation
        enabled:
          - {name: NodeResourcesFit, weight: 5}
    pluginConfig:
      - name: NodeResourcesFit
        args:
          scoringStrategy:
            type: MostAllocated
            resources:
              - {name: nvidia.com/gpu, weight: 10}
              - {name: cpu, weight: 1}

  # Waits for room, whatever its priority.
  - schedulerName: patient
    plugins:
      postFilter:
        disabled:
          - name: DefaultPreemption
