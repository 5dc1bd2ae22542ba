"""One reader for each format, and the checks that a source passes on its way into the workspace."""
