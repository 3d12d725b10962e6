"""The ways to run a program: interpreted, on blocks of elements, and as generated code."""
