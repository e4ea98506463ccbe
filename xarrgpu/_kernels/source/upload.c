/* Store the first `size` bytes of the words in the kernel's own argument. */
KERNEL run(PARAMETERS) {
    GLOBAL u64 *target = (GLOBAL u64 *)ADDRESS(0);
    const int size = (int)arguments.size, whole = size / 8;
    ROLLED for (int k = 0; k < whole; ++k) target[k] = arguments.word[k];
    u64 rest = whole < WORDS ? arguments.word[whole] : 0;
    ROLLED for (int k = 8 * whole; k < size; ++k, rest >>= 8) {
        ((GLOBAL unsigned char *)target)[k] = (unsigned char)rest;
    }
}
