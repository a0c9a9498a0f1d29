"""How queues share a cluster: who goes first, what each is due, and who must give cards back."""
