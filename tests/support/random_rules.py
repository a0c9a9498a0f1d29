"""Random nodes, and random pods that use each of kube-scheduler's rules."""

from hami_lab import manifests

HOSTNAME = "kubernetes.io/hostname"
NAMESPACES = {"default": {}, "red": {"team": "red"}, "blue": {"team": "blue"}}
ZONES = ("a", "b", "c")
TAINTS = [
    {"key": "gpu", "value": "yes", "effect": "NoSchedule"},
    {"key": "spot", "value": "1", "effect": "NoExecute"},
    {"key": "old", "effect": "PreferNoSchedule"},
    {"key": "slow", "effect": "PreferNoSchedule"},
]
TOLERATIONS = [
    {"key": "gpu", "value": "yes"},
    {"key": "gpu", "value": "no"},
    {"key": "spot", "operator": "Exists", "effect": "NoExecute"},
    {"key": "spot", "operator": "Exists", "effect": "NoSchedule"},
    {"key": "old", "operator": "Exists"},
    {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"},
    {"operator": "Exists"},
]
POD_LABELS = {"app": ("web", "db", "job"), "tier": ("1", "2")}


def some(rng, chance, make, most=2):
    return [make() for _ in range(rng.randint(1, most))] if rng.random() < chance else []


def random_node(rng, name):
    options = {"zone": ZONES, "rack": ("r1", "r2", "r3", "r4"), "generation": ("3", "10", "new")}
    labels = {key: rng.choice(values) for key, values in options.items() if rng.random() < 0.85}
    capacity = {"cpu": rng.choice([8, 16]), "memory": "32Gi", "pods": rng.choice([2, 20, 20])}
    capacity |= {"ephemeral-storage": "10Gi"} | ({"example.com/rdma": 3} if rng.random() < 0.6 else {})
    spec = {"taints": [taint for taint in TAINTS if rng.random() < 0.15], "unschedulable": rng.random() < 0.08}
    return manifests.node(name, capacity, labels=labels) | {"spec": spec}


def requirement(rng, values_of):
    key, operator = rng.choice(sorted(values_of)), rng.choice(["In", "In", "NotIn", "Exists", "DoesNotExist"])
    values = rng.sample(values_of[key], rng.randint(1, 2)) if "In" in operator else []
    return {"key": key, "operator": operator, "values": values}


def node_term(rng):
    kind = rng.random()
    if kind < 0.15:
        by_name = {"key": "metadata.name", "operator": rng.choice(["In", "NotIn"]), "values": [f"n{rng.randrange(6)}"]}
        return {"matchFields": [by_name]}
    if kind < 0.3:
        return {"matchExpressions": [{"key": "generation", "operator": rng.choice(["Gt", "Lt"]), "values": ["5"]}]}
    return {"matchExpressions": some(rng, 1, lambda: requirement(rng, {"zone": ZONES, "rack": ("r1", "r2")}))}


def pod_selection(rng):
    term = {"topologyKey": rng.choice([HOSTNAME, HOSTNAME, "zone", "rack"])}
    if (kind := rng.random()) < 0.5:
        term["labelSelector"] = {"matchLabels": {"app": rng.choice(POD_LABELS["app"])}}
        if rng.random() < 0.3:
            term["matchLabelKeys"] = ["tier"]
    elif kind < 0.95:
        term["labelSelector"] = {"matchExpressions": some(rng, 0.9, lambda: requirement(rng, POD_LABELS))}
    return term


def pod_term(rng):
    scopes = [{}] * 4 + [{"namespaces": ["red"]}, {"namespaceSelector": {}}]
    scopes.append({"namespaces": ["default"], "namespaceSelector": {"matchLabels": {"team": "blue"}}})
    return pod_selection(rng) | rng.choice(scopes)


def pod_affinity(rng, required, preferred):
    weighted = some(rng, preferred, lambda: {"weight": rng.randint(1, 100), "podAffinityTerm": pod_term(rng)})
    return {
        "requiredDuringSchedulingIgnoredDuringExecution": some(rng, required, lambda: pod_term(rng)),
        "preferredDuringSchedulingIgnoredDuringExecution": weighted,
    }


def spread_constraints(rng, hard, soft):
    found = {}
    for when, chance in ("DoNotSchedule", hard), ("ScheduleAnyway", soft):
        for each in some(rng, chance, lambda: pod_selection(rng)):
            each |= {"whenUnsatisfiable": when, "maxSkew": rng.choice([1, 1, 2])}
            each |= rng.choice([{}, {}, {"nodeAffinityPolicy": "Ignore"}, {"nodeTaintsPolicy": "Honor"}])
            if when == "DoNotSchedule" and rng.random() < 0.2:
                each["minDomains"] = 4
            found[when, each["topologyKey"]] = each  # The API server allows each pair once.
    return list(found.values())


def random_container(rng, name, **fields):
    amounts = {
        "cpu": ("500m", 1, 6),
        "memory": ("1Gi", "20Gi"),
        "ephemeral-storage": ("6Gi",),
        "example.com/rdma": (2,),
    }
    limits = {resource: rng.choice(values) for resource, values in amounts.items() if rng.random() < 0.2}
    port = {"containerPort": 80, "hostPort": rng.choice([80, 81]), "protocol": rng.choice(["TCP", "UDP"])}
    port |= rng.choice([{}, {"hostIP": "10.0.0.1"}, {"hostIP": "10.0.0.2"}])
    return manifests.container(name, limits, ports=[port] if rng.random() < 0.15 else [], **fields)


def random_pod(rng, name, *, hard, soft, **spec):
    """`hard` and `soft` are the chances of each kind of rule."""
    node_affinity = {
        "preferredDuringSchedulingIgnoredDuringExecution": some(
            rng, soft, lambda: {"weight": rng.randint(1, 100), "preference": node_term(rng)}
        )
    }
    if terms := some(rng, hard, lambda: node_term(rng)):
        node_affinity["requiredDuringSchedulingIgnoredDuringExecution"] = {"nodeSelectorTerms": terms}
    inits = [random_container(rng, f"init{i}", **rng.choice([{}, {"restartPolicy": "Always"}])) for i in range(2)]
    claims = some(rng, hard / 2, lambda: {"name": "v", "persistentVolumeClaim": {"claimName": rng.choice(ZONES)}}, 1)
    return manifests.pod(
        name,
        containers=[random_container(rng, "main")],
        namespace=rng.choice(["default", *NAMESPACES]),
        labels={key: rng.choice(values) for key, values in POD_LABELS.items() if rng.random() < 0.85},
        initContainers=inits[: rng.choice([0, 0, 0, 1, 2])],
        hostNetwork=False,
        nodeSelector={"zone": rng.choice(ZONES)} if rng.random() < hard / 2 else {},
        tolerations=some(rng, 0.5, lambda: rng.choice(TOLERATIONS), 3),
        affinity={
            "nodeAffinity": node_affinity,
            "podAffinity": pod_affinity(rng, hard, soft),
            "podAntiAffinity": pod_affinity(rng, hard, soft),
        },
        topologySpreadConstraints=spread_constraints(rng, hard, soft),
        volumes=claims,
        **spec,
    )
