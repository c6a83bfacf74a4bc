"""Writers for COPY, and the commit of its output."""
