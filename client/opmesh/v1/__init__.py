"""Modules generated from `protos/` by `make protos`. Import the messages from `opmesh.proto`."""
