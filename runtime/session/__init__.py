"""Statement execution, and the state that statements share."""
