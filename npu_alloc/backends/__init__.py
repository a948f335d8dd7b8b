"""Turn a plan into a model that a runtime can run. They encode it, and choose no address."""
