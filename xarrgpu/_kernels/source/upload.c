/* Store the first `size` bytes of the words in the kernel's own argument. With constant indices,
   the words are read where they lie, and not from a private copy. */
KERNEL run(PARAMETERS) {
    GLOBAL u64 *target = (GLOBAL u64 *)ADDRESS(0);
    const int size = (int)arguments.size, whole = size / 8;
    u64 rest = 0;
#pragma unroll
    for (int k = 0; k < WORDS; ++k) {
        if (k < whole) target[k] = arguments.word[k];
        if (k == whole) rest = arguments.word[k];
    }
    for (int k = 8 * whole; k < size; ++k, rest >>= 8) {
        ((GLOBAL unsigned char *)target)[k] = (unsigned char)rest;
    }
}
