"""The extension has these ops."""
