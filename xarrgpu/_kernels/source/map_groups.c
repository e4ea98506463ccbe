/* Map on a GPU: one pack for each thread, and no loop. */
KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    const index_t position = ((index_t)PLACE_OF_GROUP * GROUP_SIZE + THREAD) * WIDTH;
    const int count = lanes_at(c, position);
    if (count == 0) return;
    const bool whole = count == WIDTH && is_aligned(c);
    Inputs in;
    Outputs out;
    if (whole) load(c, position, true, &in);
    else load(c, position, false, &in);
    EACH_LANE put(&out, lane, evaluate(c, &in, lane));
    if (whole) store(c, position, true, &out);
    else store(c, position, false, &out);
}
