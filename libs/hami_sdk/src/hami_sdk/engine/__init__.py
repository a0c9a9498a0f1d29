"""The one placement engine, in three stages.

*Screen* runs the fit checks over every card at once. *Choose* walks one node's cards with the same checks, and does
what is sequential. *Book* records the result in the ledger. `placement.Placer` puts the three together.
"""
