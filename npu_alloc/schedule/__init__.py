"""Chooses which passes to cascade, what a dedicated cache holds, and each layout."""
