files(name="docs", sources=["**/*.md"])
