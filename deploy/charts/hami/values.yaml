# The values of every chart here. The layout is HAMi v2.11's, and the names of v2.10 in files/moved-values.yaml work too.
# Those of HAMi's values that have no meaning here are in files/hami-only.yaml.

images:
  # The services' images are <registry>/<repository>/<service>:<tag>.
  registry: localhost
  repository: hami
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent

global:
  imageRegistry: "" # replaces the registry of every image
  imageSource: upstream # `cn` takes kube-scheduler and HAMi's own image from the mirrors that HAMi names
  imagePullSecrets: []
  imageTag: v2.10.0 # of devicePlugin.image
  gpuHookPath: /usr/local
  labels: {}
  annotations: {}

nameOverride: ""
fullnameOverride: ""
namespaceOverride: ""

platform:
  openshift: false # OpenShift chooses the control plane's user, and the nodes' pods get the SCC below
openshift:
  securityContextConstraints:
    name: hami-device-plugin # with an empty name, you grant one yourself
    create: true # false for one that exists, such as `privileged`
selinux:
  enabled: false # label the host folders that NVIDIA slices mount
  type: container_file_t
  level: s0

# Services that the umbrella leaves out, because each is installed from its own chart.
separateReleases: []

schedulerName: hami-scheduler

# Pods here may set any variable, and see cards that they did not ask for. The release's namespace is one too.
trustedNamespaces: [kube-system, gpu-operator, gpu-operator-resources, nvidia-gpu-operator]
# Here a device pod may have privileged containers that ask for no device, as JupyterHub's pods do.
privilegedHelperNamespaces: []
# Cards are not hidden from a container that another device plugin serves. Resources with `gpu` or `cuda` in their names,
# and those of the vendor's own domain, are recognised. List any others here.
otherPluginResources: []

scheduler:
  replicas: 2 # of the filter, and of kube-scheduler
  leaderElect: true # false means one replica of each
  defaultSchedulerPolicy:
    nodeSchedulerPolicy: binpack
    gpuSchedulerPolicy: spread
  preemption:
    mode: report
    exemptNamespaces: []
    exemptPriorityClasses: []
  reclaim: true # a Queue takes back what others have borrowed; nothing is evicted until a Queue exists
  defrag:
    mode: report # `move` moves pods for one that waits; `off` forbids every move
    after: 1m # a pod waits this long before others are moved for it
    onRequest: false # lets the filter evict for `hami drain` and `hami defrag --apply`
    drainFailedCards: false
    maxAtOnce: null # null is one for each 50 cards, and at least 5
    maxPerHour: null # null is one for each 4 cards, and at least 60
    coolingOff: 10m # a workload is left alone this long after a move
    timeout: 10m # a replacement must be Ready this long after the eviction
  holdAfter: 2m # once a large pod has waited this long, pods of its own priority are refused the cards held for it
  gangRecoveryTimeout: 60s # a running gang that stays below its minimum this long is reported, and `evict` ends it
  placeholders: false # pods that make the Cluster Autoscaler or Karpenter add nodes for waiting slices
  overwriteEnv: true # a container that asks for no card sees none
  forceOverwriteDefaultScheduler: true
  takeOverSchedulers: [] # more schedulers whose device pods become ours
  yieldToHamiIn: [kube-system] # nothing is placed while HAMi's scheduler leads there, or in the release's namespace
  nodeLabelSelector: {}
  nodeLockExpire: 5m
  nodeLockRetryTimeout: "" # how long a bind waits for a node's lock; the default is 28s
  extenderHTTPTimeout: 30 # seconds for a bind, which must be more than that
  kubeTimeout: "" # seconds for a call to the API server
  metricsBindAddress: ":9395"

  # For every pod of the control plane.
  priorityClassName: system-cluster-critical
  nodeName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}
  runAsUser: 65532 # null lets OpenShift choose
  livenessProbe: true
  shutdownDelay: 5s # a stopping replica serves this long, until no Service sends it calls

  kubeScheduler:
    enabled: true
    image:
      registry: registry.k8s.io
      repository: kube-scheduler
      tag: "" # the cluster's version
      pullPolicy: IfNotPresent
      pullSecrets: []
    extraNewArgs: []
    resources: {}

  extender: # the scheduler filter
    extraArgs: []
    resources: {}

  admissionWebhook:
    enabled: true
    failurePolicy: Fail # for pods that ask for devices; other pods never depend on the webhook
    reinvocationPolicy: IfNeeded
    whitelistNamespaces: []
    manageNamespaceSelector: true
    namespaceSelector:
      matchLabels: {}
      matchExpressions: []
    objectSelector:
      matchLabels: {}
      matchExpressions: []
    customURL:
      enabled: false
      host: 127.0.0.1
      port: 31998
      path: /webhook

  certManager:
    enabled: false # cert-manager issues the certificates
    issuerRef: {} # a CA issuer of your own, to be used for nothing else

  patch: # the certifier
    enabled: true # it issues the certificates; with neither this nor certManager, you supply the Secrets
    priorityClassName: ""
    podAnnotations: {}
    nodeSelector: {}
    tolerations: []
    runAsUser: null

  service: # hami-scheduler, which serves the leader's metrics
    type: ClusterIP
    monitorPort: 31993
    monitorTargetPort: 9395
    httpPort: 443 # of the webhook's Service
    schedulerPort: 31998 # the webhook's node port, with customURL
    labels: {}
    annotations: {}

webhook:
  replicas: 2
  hostNetwork: false # for an API server that cannot reach pod addresses
  port: 8443
  extraArgs: []
  resources: {}

binder:
  replicas: 2
  extraArgs: []
  resources: {}

certificates:
  lifetime: 2160h
  overlap: 5m # between the steps of replacing the CA
  secretNames: # the default is hami-<holder>-tls
    webhook: ""
    scheduler-filter: ""
    binder: ""
    kube-scheduler: ""
    autoscaler: ""
    reader: ""
    node-agent: ""
  resources: {}

admissionPolicy: # who may write a grant on a pod
  mode: enforce
  schedulers: [] # more service accounts that may write any grant, each as namespace:name
  plugins: [] # more that may record the serving of a bound pod
  presets:
    hami: [kube-system:hami-scheduler]
    volcano: [volcano-system:volcano-scheduler, kube-system:volcano-scheduler]
    nodePlugins: true # a service account that may patch nodes counts as a device plugin

usage: # what pods really use, as the drivers measure it
  enabled: true # the device plugins see the node's processes (hostPID), and the node agents report to the filter
  overrun: evict # or report: for a pod that is so far over its share that a neighbour cannot get its own
  overrunAfter: 30s # how long a pod may be well over its share of memory before that counts

dra:
  enabled: false # also serve ResourceClaims, from the same cards; it needs Kubernetes 1.34 and a runtime with CDI

insight:
  enabled: true # the read-only API behind `kubectl hami`

devicePlugin: # NVIDIA
  enabled: true
  nvidiaNodeSelector:
    gpu: "on"
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  image: # where libvgpu.so comes from
    registry: docker.io
    repository: projecthami/hami
    tag: "" # global.imageTag
    pullPolicy: IfNotPresent
    pullSecrets: []
  disablecorelimit: false
  migStrategy: none
  volcano: false # offer the cards to Volcano's scheduler instead of ours
  nodeConfiguration:
    config: '{"nodeconfig": []}'
    externalConfigName: ""
  deviceListStrategy: envvar
  passDeviceSpecsEnabled: false
  nvidiaDriverRoot: null # with null or `auto`, that in the container toolkit's config, or else /
  nvidiaHookPath: null
  nvidiaCtkPath: /usr/bin/nvidia-ctk # on the host; the CDI strategies run it
  gdrcopyEnabled: null
  gdsEnabled: null
  mofedEnabled: null
  gpuOperatorToolkitReady:
    enabled: false
    hostPath: /run/nvidia/validations
    securityContext: {}
  simulatedCards: "" # a YAML file's text, which stands in for the driver, to try things out without GPUs
  extraArgs: []
  extraEnvs: null # a list as in a container, or a map
  resources: {}

  # For the node agent and every vendor's plugin.
  publishCapacity: false # the cards' total memory and cores, as the node's capacity
  reportNodeCapacity: false # HAMi's name for the same; either turns it on
  pluginPath: /var/lib/kubelet/device-plugins
  podResourcesPath: "" # pod-resources, beside pluginPath
  libPath: /usr/local/vgpu
  hostPID: false
  hostNetwork: false
  podAnnotations: {}
  securityContext: # of the plugins
    privileged: true
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 1

  monitor: # the node agent
    ctrPath: /usr/local/vgpu/containers # must be the default, or `containers` in libPath
    metricsBindAddress: ":9394"
    extraArgs: []
    extraEnvs: null
    resources: {}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities:
        drop: [ALL]
        add: [DAC_OVERRIDE] # containers create their usage files as any user

  service: # hami-device-plugin-monitor, which serves the node agents' metrics
    type: ClusterIP
    httpPort: 31992
    labels: {}
    annotations: {}

# Each vendor also takes every key of its section in the device config: files/section-keys.yaml lists them, and
# `hami config defaults` prints their defaults. The comments below show the usual ones. They are not set here, so that
# the chart can tell when a value is given under both its names.
# `customresources` are more resources for kube-scheduler to leave to the filter. Those of the device config always are.
devices:
  nvidia:
    # resourceCountName: nvidia.com/gpu
    # deviceSplitCount: 10
    # deviceMemoryScaling: 1
    # deviceCoreScaling: 1
    # defaultMemory: 0
    # enableNumaTopology: false
    # runtimeClassName: ""
    # createRuntimeClass: false
    gpuCorePolicy: default
    libCudaLogLevel: 1
  ascend:
    enabled: false
    devicePlugin: false # run our plugin; otherwise the vendor's is expected
    # hamiVnpuMode: template # or hami-core, or enpu
    # enpuPolicy: elastic
    # deviceCoreScaling: 1
    runtimeClassName: ""
    nodeConfig: [] # entries of {name, hamiVnpuMode, vDeviceCount, deviceCoreScaling, filterDevices}
    image: "" # where the limiter for soft slices comes from: docker.io/projecthami/ascend-device-plugin:v1.4.0
    imagePullPolicy: IfNotPresent
    nodeSelector:
      ascend: "on"
    tolerations: []
    extraArgs: []
    resources: {}
    customresources: []
  amd:
    devicePlugin: false
    deviceSplitCount: 10
    image: "" # where the limiter comes from: ghcr.io/project-hami/amd-device-plugin:0.0.1
    imagePullPolicy: IfNotPresent
    nodeSelector:
      amd: "on"
    tolerations: []
    extraArgs: []
    resources: {}
    customresources: []
  hygon:
    devicePlugin: false
    # resourcePrefix: dcu # or hcu: the name under which our plugin offers the cards
    deviceSplitCount: 4
    driverRoot: /opt/hyhal
    toolkitPath: /opt/dtk
    nodeSelector:
      dcu: "on"
    tolerations: []
    extraArgs: []
    resources: {}
    customresources: []
  awsneuron: {customresources: []}
  biren: {enabled: true, customresources: []}
  cambricon: {customresources: []}
  enflame: {enabled: true, customresources: []}
  iluvatar: {enabled: false, customresources: []}
  kunlun: {enabled: true, customresources: []}
  metax: {customresources: []}
  mthreads: {enabled: true, customresources: []}
  remotegpu:
    enabled: false
    server: {enabled: true} # set it to false, to say that you run the Lupine servers yourself
  vastai: {enabled: true, customresources: []}

device-config:
  content: "" # the whole device-config.yaml, in place of what the values above make

legacyMetrics: false
prometheus:
  enabled: false # ServiceMonitors and alert rules, where the Prometheus Operator is installed
  labels: {} # by which it selects them
  runbookUrl: docs/runbooks.md # where that page is published
grafana:
  enabled: false # the dashboard, as a ConfigMap for Grafana's sidecar

extraEnv: {} # for every service, such as OTEL_EXPORTER_OTLP_ENDPOINT
