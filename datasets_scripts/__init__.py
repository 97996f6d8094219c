"""AVSBench, your own folders and composed clips, all to one `datasets` schema."""
