"""Plans models that take turns in one arena."""
