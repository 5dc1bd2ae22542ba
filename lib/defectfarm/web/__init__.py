"""Access, errors, request bodies and sockets, for the endpoint and the console alike."""
