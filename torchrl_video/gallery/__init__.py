"""One static page on which to watch runs, and a server for it. Imports no torch."""
