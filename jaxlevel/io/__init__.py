"""Tables, exports and saved fits."""
