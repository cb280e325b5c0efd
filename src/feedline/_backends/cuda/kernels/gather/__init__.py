"""Operators that only move elements, and fill the places that no element reaches."""
