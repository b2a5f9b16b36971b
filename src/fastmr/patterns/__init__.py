"""The regular expressions of `Grep`: what `grep -E` means in a UTF-8 locale, run by RE2 in linear time."""
