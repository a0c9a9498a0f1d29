"""The node agent: a node's only link to the API server, shared by its device plugins. Start reading at `app.py`."""
