"""Tests in ComfyUI's front end. They are a package so that its page, which is never idle, closes after them."""
