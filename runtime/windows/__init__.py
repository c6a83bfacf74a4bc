"""Window functions over sorted rows, a block at a time, so that a partition may exceed memory."""
