"""CSV, in and out. pyarrow and NumPy are loaded only for reading."""
