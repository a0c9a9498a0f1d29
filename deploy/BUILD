files(name="deploy", sources=["charts/**/*", "images/**/*", "kueue/*", "values/*"])

# Everything that the Dockerfile copies. A test that builds images depends on this.
target(
    name="build_context",
    dependencies=[
        ":deploy",
        "//:lock",
        "libs/hami_sdk/src",
        "libs/hami_sdk/src:py_typed",
        "libs/hami_sdk/src:stubs",
        "tools/cli/src",
    ],
)
