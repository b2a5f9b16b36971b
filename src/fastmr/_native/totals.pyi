# Only other native modules call this one, through totals.pxd.
