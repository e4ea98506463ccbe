/* Map on a GPU, where some inputs are turned: they lie along another axis than the outputs.

   The positions are rows of `pitch`, and the turned inputs run down `length` of those rows. A group
   reads a square of them down its columns into local memory, and evaluates it along its rows. */
#define STRIDE (GROUP_SIZE / SIDE)
#define PASSES (SIDE / STRIDE)
#define PACKS (PASSES < 4 ? PASSES : 4)

/* The spare element keeps a column's elements on different memory banks. */
#define DECLARE(n, Type) SHARED Type square##n[SIDE][SIDE + 1];
#define FETCH(n, Type) square##n[column][near] = c->operand##n[at.offset##n];
#define TAKE(n, Type) in[k].operand##n.lane[0] = square##n[near][ROW];

KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    EACH_TURNED(DECLARE)
    const index_t length = (index_t)c->arguments.length, pitch = (index_t)c->arguments.pitch;
    const u32 across = (u32)((pitch + SIDE - 1) / SIDE), down = (u32)((length + SIDE - 1) / SIDE);
    const u32 band = (u32)GROUP / across;
    const index_t left = (index_t)((u32)GROUP % across) * SIDE, top = (index_t)(band % down) * SIDE;
    const index_t corner = ((index_t)(band / down) * length + top) * pitch + left;
    const int rows = (int)min(length - top, (index_t)SIDE), columns = (int)min(pitch - left, (index_t)SIDE);
    const int near = THREAD % SIDE, far = THREAD / SIDE;

    /* Past an edge, a thread reads the last element again, so that no load is behind a branch. */
    UNROLLED for (int column = far, pass = 0; pass < PASSES; ++pass, column += STRIDE) {
        const Cursor at = locate(c, corner + min(near, rows - 1) * pitch + min(column, columns - 1));
        EACH_TURNED(FETCH)
    }
    BARRIER();

    if (near < columns) ROLLED for (int first = far; first < rows; first += PACKS * STRIDE) {
#define ROW min(first + k * STRIDE, rows - 1)
        Inputs in[PACKS];
        EACH_PACK {
            load(c, corner + ROW * pitch + near, true, &in[k]);
            EACH_TURNED(TAKE)
        }
        EACH_PACK if (first + k * STRIDE < rows) {
            Outputs out;
            put(&out, 0, evaluate(c, &in[k], 0));
            store(c, corner + ROW * pitch + near, true, &out);
        }
    }
}
