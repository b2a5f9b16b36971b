# Only other native modules call this one.
