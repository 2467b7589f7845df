# pip install ./examples/plugin
# podyard serve --config examples/plugin/config.yaml
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: default-scheduler
    plugins:
      multiPoint:
        enabled:
          - name: Tenancy
            weight: 5
    pluginConfig:
      - name: Tenancy
        args:
          labelKey: team
