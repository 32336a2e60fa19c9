"""Any file to a module, and back. A file's format is told by its content."""
