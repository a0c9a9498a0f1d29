python_tests(
    name="tests",
    sources=["tests/**/test_*.py"],
    overrides={
        "tests/test_layers.py": {"dependencies": ["libs/hami_sdk/src"]},
        "tests/test_stubs.py": {"dependencies": ["proto", "libs/hami_sdk/src:stubs"]},
    },
)
