"""Entity linking with a model: mention detection, retrieval by meaning and spelling, and reranking."""
