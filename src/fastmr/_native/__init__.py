"""The compiled core. Its sources are in ext/; the .pyi files here give its types."""
