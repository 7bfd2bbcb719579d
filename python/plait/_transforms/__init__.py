"""The Python half of the transforms. The extension imports it by name."""
