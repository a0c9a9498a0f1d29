files(name="workflows", sources=["workflows/*"])
