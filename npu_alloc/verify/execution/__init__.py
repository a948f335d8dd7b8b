"""This package implements --verify, which runs a written model beside its original."""
