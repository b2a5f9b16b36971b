# Only other native modules call this one, through exactkeys.pxd.
