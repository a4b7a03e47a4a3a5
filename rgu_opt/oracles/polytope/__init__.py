"""Vertices of polyhedral sets, and nearest points of convex hulls."""
