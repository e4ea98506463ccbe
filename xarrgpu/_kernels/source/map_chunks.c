/* Map on a CPU device. */
KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    OPEN_CHUNK;
    for (index_t position = first; position < end; position += WIDTH) {
        Inputs in;
        Outputs out;
        load_at(c, position, whole_end, &in);
        EACH_LANE put(&out, lane, evaluate(c, &in, lane));
        store_at(c, position, whole_end, &out);
    }
}
