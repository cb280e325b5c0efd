"""The functional forms of the transforms are in `functional`."""
