// Sets `outside` if any word isn't between its two bounds, all being read as float32.

// Orders bit patterns as the floats that they are, with NaNs beyond the infinities. No two patterns
// rank alike, so equal bounds demand the very same bits, whatever the data's type.
static inline int rank(int bits) { return bits < 0 ? bits ^ INT_MAX : bits; }

__kernel void screen(const __global int* words, const __global int* low, const __global int* high,
                     ulong count, __global int* outside) {
  const size_t i = get_global_id(0);
  if (i < count && (rank(words[i]) < rank(low[i]) || rank(words[i]) > rank(high[i]))) *outside = 1;
}
