# Only other native modules call this one, through radix.pxd.
