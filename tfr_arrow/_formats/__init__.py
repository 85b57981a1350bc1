"""The file formats, behind one registry."""
