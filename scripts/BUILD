python_sources()

file(name="check_protos", source="check_protos")
