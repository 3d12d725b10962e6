"""The worker: runs partitions and streams, and keeps itself a member of the cluster."""
