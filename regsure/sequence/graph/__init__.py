"""The frame graph, its minimum spanning tree and the tree's groups."""
