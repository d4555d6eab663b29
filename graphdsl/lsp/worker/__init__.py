"""The child process that compiles specs for the server. It never opens a session."""
