"""Frozen values, log events and the model protocol. Every other package builds on these."""
