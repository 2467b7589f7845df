# Two teams under one limit. Each may borrow what the other leaves idle, and takes its own
# guarantee back by preemption. Beyond the guarantees, vision gets twice as much as speech.
apiVersion: podyard/v1
kind: Queue
metadata: {name: research}
spec:
  guarantee: {cpu: 12}
  limit: {cpu: 32}
  maxTimeLimitSeconds: 86400
---
apiVersion: podyard/v1
kind: Queue
metadata: {name: vision}
spec:
  parent: research
  guarantee: {cpu: 8}
  weight: 2
---
apiVersion: podyard/v1
kind: Queue
metadata: {name: speech}
spec:
  parent: research
  guarantee: {cpu: 4}
  minRunSeconds: 300
