/* Keep one thread busy for `steps` steps. A xorshift sequence never reaches zero from elsewhere, so
   nothing is stored, but no compiler can know that and drop the loop. */
KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    u32 state = (u32)c->arguments.steps | 1u;
    for (i64 step = 0; step < c->arguments.steps; ++step) {
        state ^= state << 13;
        state ^= state >> 17;
        state ^= state << 5;
    }
    if (state == 0) c->nowhere[0] = 0;
}
