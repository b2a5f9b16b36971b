"""CSV, in and out. pyarrow and NumPy are loaded only for batches, and for fields that the scanner does not take."""
