"""`make chaos`: random faults against running streams."""
