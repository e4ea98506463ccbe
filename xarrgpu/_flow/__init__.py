"""Tasks, pipelines, capture and the profile: ways to run array code, and to watch it."""
