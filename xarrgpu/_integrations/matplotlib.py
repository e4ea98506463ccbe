"""Gives hill shading NumPy's arrays, since it views one of its own as its argument's class."""

from xarrgpu._integrations.host_calls import call_reader
from xarrgpu._integrations.patching import find, redirect

redirect(getattr(find("matplotlib.colors.LightSource"), "hillshade", None), call_reader)
