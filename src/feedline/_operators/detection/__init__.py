"""Operators on bounding boxes, crop windows and segmentation masks."""
