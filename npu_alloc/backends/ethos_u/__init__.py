"""Command streams for the Ethos-U55 and U65, and the file that holds them."""
