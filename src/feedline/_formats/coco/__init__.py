"""COCO annotations: from JSON to arrays, their masks, and the arrays as a stored file."""
