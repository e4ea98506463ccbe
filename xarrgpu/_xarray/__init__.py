"""Mends what xarray does for arrays of the Array API standard, for our arrays alone."""

from xarrgpu._import_hook import follow_imports


def adapt_when_imported() -> None:
    follow_imports({"xarray": ["xarrgpu._xarray.hooks"]})
