"""The kit's second front end: a DRA driver over the same `Driver`. It is imported only with --dra."""
