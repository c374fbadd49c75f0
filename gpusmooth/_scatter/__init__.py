"""Running a table through the pipeline: ordering rows, grouping features, choosing engines."""
