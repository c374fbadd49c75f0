"""Labelled, sparse and lazy data. No library is imported here before one of its objects arrives."""
