"""What is believed: scenes, templates and textures."""
