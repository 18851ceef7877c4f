# docs/kubernetes.md explains these.
image: "" # required: where you pushed the image that the Dockerfile builds
imagePullSecrets: []

keysSecret: fanin-keys # a Secret of yours, with `api-key` and `read-api-key`
tls:
  secret: "" # a Secret of yours, with `tls.crt` and `tls.key`
  privateAuthority: true # whether it also has the `ca.crt` to check them by

# A replica holds all that the primary does, and may become it, so these are for both.
env: {}
gpus: 0
resources:
  requests: {cpu: 1, memory: 4Gi}
  limits: {memory: 4Gi}
nodeSelector: {}
tolerations: []
runtimeClassName: ""

primary:
  restore: "" # a snapshot's name, or `latest`, with which to fill a new volume
  volume: {claim: "", existing: false, size: 20Gi, storageClass: ""}

replicas:
  count: 2
  first: 0 # the lowest ordinal, which is raised to leave out a promoted replica
  maxUnavailable: 1
  volume: {size: 20Gi, storageClass: ""}

snapshots:
  schedule: "17 */6 * * *" # empty for no job
  keep: 4
  deadlineSeconds: 3600
  resources:
    requests: {cpu: 250m, memory: 1Gi}
  volume: {claim: "", existing: false, size: 100Gi, storageClass: ""}
