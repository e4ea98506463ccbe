/* Rounding to float and then to half could round twice. So an inexact float is first made odd,
   which can never be a tie between two halves. */
INLINE float round_double_to_half(double value) {
    union { float number; u32 bits; } near;
    near.number = (float)value;
    if (near.number != value && isfinite(near.number) && near.bits % 2 == 0)
        near.bits += fabs((double)near.number) < fabs(value) ? 1 : -1;
    return round_to_half(near.number);
}
