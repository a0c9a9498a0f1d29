"""A model of how kube-scheduler judges nodes, apart from devices. kube-scheduler itself stays the judge.

Plans need it, because they look further ahead than one filter call: at pods that kube-scheduler has not asked about,
and at reservations that it cannot see. `rules` has the hard rules, and `preferences` the soft ones.
"""
