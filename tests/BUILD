# The lab runs the services as processes, so no import reveals them.
SERVICES_AND_FILES = [
    "services/binder/src",
    "services/certifier/src",
    "services/device_plugin_amd/src",
    "services/device_plugin_ascend/src",
    "services/device_plugin_hygon/src",
    "services/device_plugin_nvidia/src",
    "services/node_agent/src",
    "services/scheduler_filter/src",
    "services/webhook/src",
    # What tests/deploy reads.
    "deploy",
    "docs",
    "examples",
    "scripts/generate_chart_files.py",
    "tools/lab/src:queue_crd",
]

python_tests(
    name="tests",
    sources=["**/test_*.py"],
    dependencies=SERVICES_AND_FILES,
    overrides={
        "test_task_pages.py": {
            "dependencies": [*SERVICES_AND_FILES, "//:package", "libs/hami_sdk/src", "tools/cli/src", "tools/lab/src"],
        },
        "test_packages.py": {
            "runtime_package_dependencies": [
                f"services/{name}:bin"
                for name in ["binder", "certifier", "node_agent", "scheduler_filter", "webhook"]
                + [f"device_plugin_{vendor}" for vendor in ["amd", "ascend", "hygon", "nvidia"]]
            ],
        },
    },
)

python_test_utils(
    name="support",
    sources=["**/*.py", "!**/test_*.py"],
    overrides={
        "deploy/release.py": {"dependencies": ["deploy:build_context"]},
        "images/conftest.py": {"dependencies": [".github:workflows", "deploy:build_context"]},
        "vendors/hardware.py": {"dependencies": ["tests/vendors:stand_ins"]},
    },
)
