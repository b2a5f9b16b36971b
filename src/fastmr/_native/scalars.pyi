# Only other native modules call this one, through scalars.pxd.
