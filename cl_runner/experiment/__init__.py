"""One run: build its parts, then for each task learn, evaluate and record."""
