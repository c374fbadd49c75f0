"""Running a call: choosing its device and engines, and passing its features through them in blocks."""
