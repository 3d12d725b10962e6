"""Ops from users' packages. A worker loads their code, and the coordinator sees only their declarations."""
