"""`hami status`: one look at the whole installation, for whoever is on call."""
