"""What the cluster is doing: traces, the record of its work, metrics, logs and the status page."""
