python_requirements(
    name="reqs",
    source="pyproject.toml",
    module_mapping={
        "grpcio-health-checking": ["grpc_health"],
        "grpcio-reflection": ["grpc_reflection"],
        "grpcio-tools": ["grpc_tools"],
        "nvidia-ml-py": ["pynvml"],
        "opentelemetry-api": ["opentelemetry"],
        "opentelemetry-exporter-otlp-proto-grpc": ["opentelemetry.exporter.otlp.proto.grpc"],
        "opentelemetry-exporter-otlp-proto-http": ["opentelemetry.exporter.otlp.proto.http"],
        "opentelemetry-proto": ["opentelemetry.proto"],
        "opentelemetry-sdk": ["opentelemetry.sdk"],
        "py-rattler": ["rattler"],
    },
    # Type stubs are for mypy alone. Mapped to nothing, they stay out of the executables.
    type_stubs_module_mapping={
        name: ["_unused"]
        for name in [
            "types-grpcio",
            "types-grpcio-health-checking",
            "types-grpcio-reflection",
            "types-protobuf",
            "types-pyyaml",
        ]
    },
)

file(name="lock", source="requirements.lock")

# With the sources, these are what `pip install .` reads.
files(name="package", sources=["pyproject.toml", "README.md"])
