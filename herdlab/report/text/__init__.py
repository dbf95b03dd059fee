"""Plain-text summaries, shared by the terminal and the HTML page."""
