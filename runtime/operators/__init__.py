"""Plan nodes as streams of batches."""
