"""The names of the metrics that the `hami` command reads back from Prometheus."""

# The scheduler filter serves these.
BOOKED = "hami_pod_booked_card_seconds_total"
ACCOUNTED_PODS = "hami_accounted_pods"

# The node agents serve these.
USED = "hami_pod_used_card_seconds_total"
IDLE = "hami_pod_idle_seconds"
MEMORY = "hami_container_driver_memory_bytes"
BUSY = "hami_container_driver_busy_ratio"
SHARE_MEMORY = "hami_container_share_memory_bytes"
SHARE_CORES = "hami_container_share_cores_ratio"
SHARE_CONTAINERS = "hami_container_share_containers"
FOREIGN = "hami_host_gpu_foreign_memory_bytes"
