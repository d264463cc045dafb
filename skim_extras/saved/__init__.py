"""Using a saved run: loading it, whatever its format, and predicting or testing with it."""
