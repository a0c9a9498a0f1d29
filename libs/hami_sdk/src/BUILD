python_sources(sources=["**/*.py"])

resource(name="py_typed", source="hami_sdk/py.typed")

files(name="stubs", sources=["hami_sdk/proto/**/*.py", "hami_sdk/proto/**/*.pyi"])
