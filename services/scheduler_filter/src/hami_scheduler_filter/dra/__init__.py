"""Allocates ResourceClaims. It is imported only with --dra, since it loads the CEL library."""
