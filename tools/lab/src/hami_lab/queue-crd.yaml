# Written by scripts/generate_chart_files.py.
# This is the spec of the CustomResourceDefinition queues.scheduling.hami.io.
group: scheduling.hami.io
scope: Cluster
names: {kind: Queue, listKind: QueueList, plural: queues, singular: queue, shortNames: [hq]}
versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
      - {name: Parent, type: string, jsonPath: .spec.parent}
      - {name: Weight, type: number, jsonPath: .spec.weight}
      - {name: Guarantee, type: number, jsonPath: .status.guarantee}
      - {name: Fair share, type: number, jsonPath: .status.fairShare}
      - {name: Used, type: number, jsonPath: .status.used}
      - {name: Borrowed, type: number, jsonPath: .status.borrowed}
      - {name: Pending, type: number, jsonPath: .status.pending, description: The cards that its waiting pods ask for.}
      - {name: Valid, type: string, jsonPath: '.status.conditions[?(@.type=="Valid")].status'}
      - {name: Reason, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Valid")].message'}
      - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        type: object
        description: A team's part of the cluster's cards. Every pod of its namespaces belongs to it.
        properties:
          spec:
            type: object
            default: {}
            properties:
              namespaces:
                type: array
                description: The namespaces that belong to this queue.
                maxItems: 1024
                items: {type: string, maxLength: 63, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'}
              namespaceSelector:
                type: object
                description: Selects further namespaces by label. An empty selector takes those of no other queue.
                x-kubernetes-map-type: atomic
                properties:
                  matchLabels: {type: object, maxProperties: 16, additionalProperties: {type: string}}
                  matchExpressions:
                    type: array
                    maxItems: 16
                    items:
                      type: object
                      required: [key, operator]
                      properties:
                        key: {type: string}
                        operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                        values: {type: array, maxItems: 256, items: {type: string}}
              parent:
                type: string
                description: The queue whose fair share this one divides with its siblings.
                maxLength: 253
              weight:
                type: number
                description: Its part, among its siblings, of what is not guaranteed. With 0 it gets what nobody else wants.
                default: 1
                minimum: 0
                maximum: 1000000
              minRuntime:
                type: string
                description: Its pods are this old before they are reclaimed for fairness, as in 10m. A guarantee does not wait.
                maxLength: 32
                pattern: '^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$'
              halfLife:
                type: string
                description: If set, as in 168h, recent borrowing lowers its weight, and counts half as much after this time.
                maxLength: 32
                pattern: '^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$'
              idleLimit:
                type: string
                description: If set, as in 8h, a pod that does no work this long is warned, and then gives way to waiting pods.
                maxLength: 32
                pattern: '^([0-9]{1,5}d|([0-9]{1,5}d)?([0-9]+(\.[0-9]+)?(ms|s|m|h))+)$'
              cards:
                type: array
                description: Amounts in cards. A share counts as the larger of its parts of a card's memory and cores.
                maxItems: 32
                items:
                  type: object
                  properties:
                    model:
                      type: string
                      description: Whole words of a model's name, as in H100. Without it, the entry covers every card.
                      maxLength: 128
                    guarantee:
                      type: number
                      description: It can always take this many back from queues that have borrowed.
                      minimum: 0
                      maximum: 1000000
                    limit:
                      type: number
                      description: No pod is placed that would take it past this many.
                      minimum: 0
                      maximum: 1000000
          status:
            type: object
            description: The figures are in cards, and include the queue's children.
            properties:
              guarantee: {type: number}
              fairShare: {type: number, description: "What it is due, given what all queues ask for now."}
              used: {type: number}
              borrowed: {type: number, description: What it holds beyond its guarantee.}
              pending: {type: number, description: What its waiting pods ask for.}
              pendingPods: {type: integer}
              effectiveWeight: {type: number, description: "Its weight, as recent use has lowered it."}
              cards:
                type: array
                description: The same figures for each entry of spec.cards.
                items:
                  type: object
                  properties:
                    model: {type: string}
                    guarantee: {type: number}
                    limit: {type: number, nullable: true}
                    fairShare: {type: number}
                    used: {type: number}
                    borrowed: {type: number}
                    pending: {type: number}
              recentUse:
                type: object
                description: The mean of what it has borrowed, at that time. A new leader goes on from it.
                required: [cards, time]
                properties:
                  cards: {type: number, minimum: 0}
                  time: {type: string, format: date-time}
              conditions:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [type]
                items:
                  type: object
                  required: [type, status]
                  properties:
                    type: {type: string}
                    status: {type: string, enum: ["True", "False", Unknown]}
                    reason: {type: string}
                    message: {type: string}
                    lastTransitionTime: {type: string, format: date-time}
                    observedGeneration: {type: integer, format: int64}
