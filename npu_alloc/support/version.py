"""This module holds the release number."""

VERSION = "0.2.0"
