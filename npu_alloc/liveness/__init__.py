"""Cascaded passes -> live ranges -> one `Problem` for each memory."""
