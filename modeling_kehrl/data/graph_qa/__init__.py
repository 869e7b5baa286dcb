"""Questions about a graph: their wording, their generation from the graph, and their tensors."""
