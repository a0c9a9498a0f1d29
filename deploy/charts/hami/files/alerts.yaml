groups:
  - name: hami
    rules:
      - alert: HamiWebhookDown
        expr: absent(up{job="hami-webhook"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No webhook replica answers, so pods that ask for devices cannot be created.
          runbook_url: docs/runbooks.md#hamiwebhookdown
      - alert: HamiNoLeader
        expr: absent(hami_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No scheduler filter leads, so no device pod is placed.
          runbook_url: docs/runbooks.md#haminoleader
      - alert: HamiKubeSchedulerDown
        expr: max(hami_kube_scheduler_lease_held) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No kube-scheduler of ours holds its Lease, so no device pod is placed.
          runbook_url: docs/runbooks.md#hamikubeschedulerdown
      - alert: HamiPodsUnattended
        expr: max(hami_unattended_pods) > 0 unless max(hami_kube_scheduler_lease_held) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No kube-scheduler has tried {{ $value }} of the pods that name our scheduler."
          runbook_url: docs/runbooks.md#hamipodsunattended
      - alert: HamiBindsFailing
        expr: |
          absent(up{job="hami-binder"} == 1)
          or sum(rate(hami_call_duration_seconds_count{call="bind", outcome="error"}[10m]))
            / sum(rate(hami_call_duration_seconds_count{call="bind"}[10m])) > 0.2
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No binder answers, or more than a fifth of the binds fail.
          runbook_url: docs/runbooks.md#hamibindsfailing
      - alert: HamiFilterSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(hami_call_duration_seconds_bucket{call="filter"}[10m]))) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One filter call in a hundred takes over 250 ms, and every other pod waits for it.
          runbook_url: docs/runbooks.md#hamifilterslow
      - alert: HamiCardOverbooked
        expr: max by (node, device_uuid) (hami_node_gpu_memory_allocated_ratio) > 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Card {{ $labels.device_uuid }} of node {{ $labels.node }} has more memory booked than it offers."
          runbook_url: docs/runbooks.md#hamicardoverbooked
      - alert: HamiCardUnhealthy
        expr: max by (node, device_uuid) (hami_gpu_unhealthy)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Card {{ $labels.device_uuid }} of node {{ $labels.node }} is unhealthy, and takes no pods."
          runbook_url: docs/runbooks.md#hamicardunhealthy
      - alert: HamiNodeClosed
        expr: |
          max by (node) (hami_node_closed)
          or (count by (node) (max_over_time(hami_gpu_shared_count[1h]))
            and on (node) kube_node_info unless count by (node) (hami_gpu_shared_count))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The cards of node {{ $labels.node }} take no pods."
          runbook_url: docs/runbooks.md#haminodeclosed
      - alert: HamiCertificateNotRenewed
        expr: min by (secret) (hami_certificate_expiry_timestamp_seconds) - time() < 7 * 86400 or absent(up{job="hami-certifier"} == 1)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The certifier is down, or a certificate ends within a week. {{ $labels.secret }}"
          runbook_url: docs/runbooks.md#hamicertificatenotrenewed
      - alert: HamiShareAtRisk
        expr: max by (node, device_uuid) (hami_gpu_memory_shortfall_bytes) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Pods on card {{ $labels.device_uuid }} of node {{ $labels.node }} cannot get the memory that they have booked."
          runbook_url: docs/runbooks.md#hamishareatrisk
      - alert: HamiUnbookedMemory
        expr: |
          max by (node, device_uuid) (hami_gpu_unbooked_memory_bytes) > 1024 * 1024 * 1024
          unless max by (node, device_uuid) (hami_gpu_memory_shortfall_bytes)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize1024 }}B of card {{ $labels.device_uuid }} of node {{ $labels.node }} are in use without a booking."
          runbook_url: docs/runbooks.md#hamiunbookedmemory
