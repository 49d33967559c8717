"""What can be known of a module's run-time sizes and values, and the changes that only make that visible."""
