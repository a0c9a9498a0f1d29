"""The one placement engine. `placement.Placer` is its entry point.

`ledger` records what is booked. `fit` runs the checks over every card at once, and then chooses cards on one node.
`score` ranks the nodes and cards that fit.
"""
