"""Replays a certificate by arithmetic alone. It calls no solver and no compiled loop."""
