"""Work on nodes, which every feature shares."""
