"""Which of the nodes and cards that fit a pod prefers. `table` lists the scorers."""
