"""What an op is made of, the factory that holds ops, and the checker that turns a graph into a program."""
