"""Layouts, views, overlap and deferral."""

from xarrgpu._runtime.runtime import Runtime
from xarrgpu._tensor import launching

Runtime.launch_pending = launching.launch_pending
Runtime.launch_hoarders = launching.launch_hoarders
