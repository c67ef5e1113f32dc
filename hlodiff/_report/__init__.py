"""Renderers. Each turns a result into text, and none prints."""
