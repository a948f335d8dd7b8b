"""This file serves tools that expect one. The metadata is in pyproject.toml."""

from setuptools import setup

setup()
