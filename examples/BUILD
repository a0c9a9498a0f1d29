files(name="examples", sources=["**/*.yaml", "*.csv"])
