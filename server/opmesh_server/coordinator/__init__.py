"""The coordinator: knows the workers, plans runs, and relays tensors without decoding them."""
