"""Array functions, one module a topic. None knows a backend's name."""
