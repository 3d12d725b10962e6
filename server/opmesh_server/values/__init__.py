"""What flows along a graph's edges: dense and string tensors, blocks of them, lists and resources."""
