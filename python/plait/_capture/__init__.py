"""What a traced function can reach, and what it changed. The extension imports it by name."""
