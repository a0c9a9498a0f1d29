python_sources(
    sources=["**/*.py"],
    # These are run, not imported.
    overrides={
        "hami_lab/cache.py": {"dependencies": ["./hami_lab/conda.py:../src"]},
        "hami_lab/machine/machine.py": {"dependencies": ["./hami_lab/machine/boot.py:../../src"]},
        "hami_lab/queues.py": {"dependencies": [":queue_crd"]},
        "hami_lab/nvidia/driver.py": {"dependencies": [":stand_in_driver"]},
    },
)

resources(name="stand_in_driver", sources=["hami_lab/nvidia/*.c"])

resource(name="queue_crd", source="hami_lab/queue-crd.yaml")
