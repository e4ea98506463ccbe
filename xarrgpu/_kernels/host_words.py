"""The layout of a frame: the int64 words through which the CPU's compiled functions work together.

Each task has a new frame in its thread's room, followed by its buffers.
"""

# The positions that pass through buffers at once: a few such blocks fit the first-level cache.
BLOCK = 1024
# Those that a generator takes at once from memory itself. Each pause slows the stream down.
LONG_BLOCK = 4096

# The number of the task that a kernel is called for.
TASK = 0
# The functions that evaluate a block, find a strided operand in it, and compute its results.
EVALUATE, LOCATE, BODY = 2, 3, 4
# The numbers of records: those of the inputs, and all.
INPUTS, OPERANDS = 5, 6
# The addresses of the scalars, NumPy's loops, the body's buffers and the generator's own.
SCALARS, LOOPS, SPARE, SCRATCH = 7, 8, 9, 10
# For each result that a generator takes, the word that holds its address in the present block.
RESULTS = 11
# The generator's sizes, and the addresses that it writes to.
INTEGERS, TARGETS = 14, 24
RECORDS, RECORD = 32, 14

# A record: where the operand is in the present block, where it starts, and the bytes in a step.
HERE, BASE, STEP = 0, 1, 2
# Only for an operand that is not contiguous: the function that moves it, its axes, its buffer and
# the size of an item there, and from which offset the buffer holds how many items and rows.
MOVER, AXES, BUFFER, ITEMSIZE, HELD, HELD_COUNT, HELD_ROWS = range(3, 10)
# If it lay contiguous in the last block: that block's first position and length, and how many runs
# follow at a distance of how many bytes.
LAST_FIRST, LAST_COUNT, RUNS_LEFT, RUN_BYTES = range(10, 14)

# An operand's axes. A *run* is the positions of one axis and of the short ones inside it. Those
# repeat with a *period*, and a table has their offsets. An input whose neighbours lie along an
# outer axis is loaded as a *panel* of up to so many rows. Then come the number of outer axes, and
# the extent and stride of each, from the innermost.
RUN, PERIOD, STRIDE, TABLE, PANEL_ROWS, OUTER = range(6)
# The most positions in a panel's row, and the room for it, which keeps rows apart in the cache.
PANEL_WIDTH, PANEL_PITCH = 256, 272
# Shorter runs are joined, so a period is shorter than this.
SHORT_RUN = 64

# The passes that a reduction's set of lanes takes, one after another.
PASSES = 16
# What a reduction asks of its fold's lanes.
TAKE, TAKE_AFRESH, MERGE, PAIR, DELIVER = range(5)
