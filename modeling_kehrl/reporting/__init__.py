"""HTML pages, text summaries and terminal output."""
