"""Operators on images, videos and volumes."""
