# Cards booked, used and held idle, for dashboards. Each `max` keeps a pod from counting twice while two filters serve it.
groups:
  - name: hami-usage
    rules:
      - record: pod_claim:hami_booked_cards:rate5m
        expr: max by (team, namespace, workload, model, pod_uid, claim_uid) (rate(hami_pod_booked_card_seconds_total[5m]))
      - record: pod:hami_booked_cards:rate5m # A DRA claim is divided between the pods that share it.
        expr: |
          sum without (claim_uid) (
            pod_claim:hami_booked_cards:rate5m{claim_uid!=""} * on (claim_uid, model) group_left () (
              max by (claim_uid, model) (pod_claim:hami_booked_cards:rate5m)
              / (sum by (claim_uid, model) (pod_claim:hami_booked_cards:rate5m) > 0)
            )
            or pod_claim:hami_booked_cards:rate5m{claim_uid=""}
          )
      - record: workload:hami_booked_cards:rate5m
        expr: sum by (team, namespace, workload, model) (pod:hami_booked_cards:rate5m)
      - record: workload:hami_used_cards:rate5m
        expr: |
          sum by (team, namespace, workload) (
            sum by (pod_uid) (max by (pod_uid, since) (rate(hami_pod_used_card_seconds_total[5m])))
            * on (pod_uid) group_left (team, namespace, workload)
            (0 * topk by (pod_uid) (1, pod:hami_booked_cards:rate5m) + 1)
          )
      - record: workload:hami_idle_cards:1h
        expr: |
          sum by (team, namespace, workload, model) (
            pod:hami_booked_cards:rate5m and on (pod_uid) min by (pod_uid) (hami_pod_idle_seconds) >= 3600
          )
