"""Other systems' model files, translated into our graphs."""
