"""What every node has, and what each owner holds of its cards, its host and the quotas."""
