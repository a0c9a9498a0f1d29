files(name="proto", sources=["**/*.proto", "buf.yaml"])
