/* Store the first `count` words of the kernel's own argument. With constant indices, the words are
   read where they lie, and not from a private copy. */
KERNEL run(PARAMETERS) {
    GLOBAL u64 *target = (GLOBAL u64 *)ADDRESS(0);
#pragma unroll
    for (int k = 0; k < WORDS; ++k) {
        if (k < arguments.count) target[k] = arguments.word[k];
    }
}
