"""Why a pod waits, and what would make it fit.

No fit rule is written here. Each remedy is a guess that the placement engine has then confirmed. The work is cut into
`Steps`, between which the caller may serve placements.
"""
