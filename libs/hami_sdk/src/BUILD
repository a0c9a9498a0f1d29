# A layer may import itself, the layers listed before it, and its libraries. `./pants dependencies ::` checks this.
# The edges (kube, service, plugin and proto) may import anything. ruff.toml keeps the stdlib's I/O out of the others.
LAYERS = ["model", "wire", "config", "vendors", "admission", "engine", "dra", "scheduling", "explain"]


def layer_rules(layers):
    rules = []
    for position, layer in enumerate(layers):
        allowed = ["/hami_sdk/__init__.py", "//reqs#msgspec"]
        for lower in layers[: position + 1]:
            allowed.append(f"/hami_sdk/{lower}/**")
        if layer == "config":
            allowed.append("//reqs#pyyaml")
        if layer == "dra":
            allowed.append("//reqs#cel-expr-python")
        if position >= layers.index("engine"):
            allowed.append("//reqs#numpy")
        rules.append(({"path": f"/hami_sdk/{layer}/**"}, *allowed, "!*"))
    return rules


__dependencies_rules__(*layer_rules(LAYERS), ("*", "*"))

python_sources(sources=["**/*.py"])

resource(name="py_typed", source="hami_sdk/py.typed")

files(name="stubs", sources=["hami_sdk/proto/**/*.py", "hami_sdk/proto/**/*.pyi"])
