/* Reduce on a CPU device. Stage 0 totals each chunk, and stage 1 the chunks. */
KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    const bool last = c->arguments.stage == 1 || c->arguments.parts == 1;
    const Item total = c->arguments.stage == 0 ? chunk_total(c) : total_of_chunks(c, (index_t)c->arguments.parts);
    if (last) *(GLOBAL Item *)c->total = total;
    else ((GLOBAL Item *)c->scratch)[GROUP] = total;
}
