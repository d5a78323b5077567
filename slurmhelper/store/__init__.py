"""The SQLite record of nodes and events."""
