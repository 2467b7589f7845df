# podyard serve --config examples/config/policy.yaml
# Keeps a Service's pods in one region and spreads them over its racks. Nodes labelled
# "retiring" take no pod.
apiVersion: v1
kind: Policy
predicates:
  - name: GeneralPredicates
  - name: MatchInterPodAffinity
  - name: NoDiskConflict
  - name: CheckVolumeBinding
  - name: NotRetiring
    argument:
      labelsPresence: {labels: [retiring], presence: false}
  - name: SameRegion
    argument:
      serviceAffinity: {labels: [region]}
priorities:
  - {name: LeastRequestedPriority, weight: 1}
  - {name: BalancedResourceAllocation, weight: 1}
  - name: AcrossRacks
    weight: 2
    argument:
      serviceAntiAffinity: {label: rack}
