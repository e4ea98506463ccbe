/* Map on a GPU, with packs of one position. A thread's PACKS positions lie a group apart, so each
   load of a warp takes adjacent elements, however they are aligned. */
KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    const index_t size = (index_t)c->arguments.size;
    const index_t first = (index_t)PLACE_OF_GROUP * (PACKS * GROUP_SIZE) + THREAD;
    if (first >= size) return;
    Inputs in[PACKS];
    Outputs out[PACKS];
    /* Past the end, a thread takes its first position again, so that no load is behind a branch. */
    EACH_PACK load(c, first + k * GROUP_SIZE < size ? first + k * GROUP_SIZE : first, true, &in[k]);
    EACH_PACK put(&out[k], 0, evaluate(c, &in[k], 0));
    EACH_PACK if (first + k * GROUP_SIZE < size) store(c, in[k].position, true, &out[k]);
}
