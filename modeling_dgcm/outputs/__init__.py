"""What a run writes: the overlay video, the masks and segments.json."""
