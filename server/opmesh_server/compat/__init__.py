"""Other systems' model files, translated into our graphs, and their protocols, translated into our runs and streams."""
