"""What is made of a simulation: `text` for a terminal, `page` and `charts` for a browser, and `files`."""
