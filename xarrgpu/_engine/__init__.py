"""The engine: records calls on tapes, schedules each sequence once, and replays the schedules."""

from xarrgpu._engine import facts, flushing, uncounted
from xarrgpu._engine.tensor import Tensor
from xarrgpu._runtime.runtime import Runtime

# The wheel has the hot modules as extensions, if it was built with a C compiler.
IS_COMPILED = not flushing.__file__.endswith((".py", ".pyc"))
if not IS_COMPILED:
    # It is there for compiled code. In Python it would be one more call for each array.
    del Tensor.__new__

Runtime.launch_pending = uncounted.launch_pending
Runtime.flush_tapes = flushing.flush_tapes
Runtime.forget_facts = facts.forget_facts
