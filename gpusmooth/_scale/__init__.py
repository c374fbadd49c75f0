"""What both corrections must know of a table: whether it is logged, what its zeros mean, its layout."""
