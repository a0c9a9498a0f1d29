python_sources()

files(name="checks", sources=["check_protos", "check_upgrade", "released.sh"])
