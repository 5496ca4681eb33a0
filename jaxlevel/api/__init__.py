"""The front doors: validation, defaults, and NumPy results in the units of the user."""
