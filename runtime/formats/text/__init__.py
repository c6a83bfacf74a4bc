"""Code common to the text formats: decoding, splitting, type inference and rejected rows."""
