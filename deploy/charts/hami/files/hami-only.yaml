# Values of HAMi's chart that do nothing here. Each is accepted at HAMi's default, and otherwise refused with the reason.
# `later` has the defaults that v2.11 changed. An image's digest is not compared.
- reason: each service has an image of its own; set `images`
  defaults:
    scheduler.extender.image: &image {registry: docker.io, repository: projecthami/hami, tag: "", pullPolicy: IfNotPresent, pullSecrets: []}
    devicePlugin.monitor.image: *image
- reason: the certifier makes the certificates, and its image follows `images`
  defaults:
    scheduler.patch.image: {registry: docker.io, repository: jettech/kube-webhook-certgen, tag: v1.5.2, pullPolicy: IfNotPresent, pullSecrets: []}
    scheduler.patch.imageNew: {registry: docker.io, repository: liangjw/kube-webhook-certgen, tag: v1.1.1, pullPolicy: IfNotPresent, pullSecrets: []}
  later:
    scheduler.patch.imageNew: {registry: registry.k8s.io, repository: ingress-nginx/kube-webhook-certgen, tag: v1.6.9, pullPolicy: IfNotPresent, pullSecrets: []}
- reason: set `scheduler.nodeLabelSelector` to use only some nodes
  defaults:
    global.managedNodeSelectorEnable: false
    global.managedNodeSelector: {usage: gpu}
- reason: Kubernetes 1.25 removed PodSecurityPolicy
  defaults:
    podSecurityPolicy.enabled: false
- reason: it is for Kubernetes before 1.22; set `scheduler.kubeScheduler.extraNewArgs`
  defaults:
    scheduler.kubeScheduler.extraArgs: [--policy-config-file=/config/config.json, -v=4]
- reason: the webhook does not run as root; set `webhook.port`
  defaults:
    scheduler.service.httpTargetPort: 443
  later:
    scheduler.service.httpTargetPort: 9443
- reason: the node agent follows its pods by a watch, and never resyncs
  defaults:
    devicePlugin.monitor.resyncInterval: 5m
- reason: this chart has no mock plugin; install it by itself, or set `devicePlugin.simulatedCards`
  defaults:
    mockDevicePlugin.enabled: false
    mockDevicePlugin.image: {registry: docker.io, repository: projecthami/mock-device-plugin, tag: 1.0.1, pullPolicy: IfNotPresent, pullSecrets: []}
- reason: the filter and the binder ask for client certificates instead; write a NetworkPolicy of your own if you need one
  defaults:
    scheduler.networkPolicy.enabled: false
- reason: this chart runs nothing on Lupine servers
  defaults:
    devices.remotegpu.sessionImage: ""
    devices.remotegpu.monitor.enabled: false

# These are accepted at any value, because nothing is lost by that. `hami preflight` names those that were changed.
- reason: preferences always count, and outrank the node policy
  harmless: true
  defaults:
    scheduler.defaultSchedulerPolicy.nodeAffinityScoreWeight: 0
- reason: the API server's own flow control paces our calls
  harmless: true
  defaults:
    scheduler.kubeQPS: ""
    scheduler.kubeBurst: ""
- reason: the filter has a port of its own, and no profiler
  harmless: true
  defaults:
    scheduler.extenderPort: 9444
    scheduler.profilingBindAddress: 127.0.0.1:6060
- reason: each Deployment has a rollout strategy that suits it, and a budget of one unavailable pod
  harmless: true
  defaults:
    scheduler.podDisruptionBudget: {minAvailable: 1}
    scheduler.strategy: {}
- reason: a pod's annotation hami.io/numa-alignment is always honoured, and the node needs no address for the scheduler
  harmless: true
  defaults:
    devicePlugin.numaRefit: {enabled: false, schedulerEndpoint: "", tlsInsecure: true, caFile: "", caSecret: ""}
- reason: a container's files are removed as soon as its pod has ended
  harmless: true
  defaults:
    devicePlugin.vgpuCache.gracePeriod: 5m
- reason: there is no broker, so the limiter finds its host PID by itself
  harmless: true
  defaults:
    devicePlugin.hostPIDBroker: {enabled: false, driverAdmissionPermits: 0, driverAdmissionMaxHoldSeconds: 60}
- reason: whole cards have the limiter too, unless their container sets CUDA_DISABLE_CONTROL
  harmless: true
  defaults:
    devicePlugin.monitor.disableHAMiCoreForWholeGPU: true
- reason: the node agent opens no card, and `scheduler.livenessProbe` turns its liveness probe off
  harmless: true
  defaults:
    devicePlugin.monitor.migInstanceAccess: false
    devicePlugin.monitor.probes.enabled: true
- reason: you run the Lupine servers yourself
  harmless: true
  defaults:
    devices.remotegpu.sessionImagePullSecrets: []
    devices.remotegpu.monitor.port: 31993
    devices.remotegpu.monitor.resources: {requests: {cpu: 50m, memory: 64Mi}, limits: {memory: 256Mi}}
    devices.remotegpu.server.image: {registry: ghcr.io, repository: lupinemachines/lupine-server, tag: cuda-13.3.1-ubuntu24.04, pullPolicy: IfNotPresent, pullSecrets: []}
    devices.remotegpu.server.runtimeClassName: ""
    devices.remotegpu.server.tolerations: []
    devices.remotegpu.server.securityContext: {}
    devices.remotegpu.server.resources: {}
- reason: Tecorigin's cards are not supported, so their pods are left to the scheduler that they name
  harmless: true
  defaults:
    devices.tecorigin: {enabled: true, resourceCountName: tecorigin.com/gpucore, customresources: []}
