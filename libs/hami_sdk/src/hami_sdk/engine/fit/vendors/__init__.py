"""The fit rules of the vendors whose hardware needs more than the plain ones. `table` lists them."""
