// Checks a buffer on the device: sets `outside` to 1 if any of the `count` 32-bit words is below its
// bound in `low` or above its bound in `high`, comparing all three as float32. One work-item a word.

// Maps a float's bits to an integer with the same ordering, with NaNs beyond the infinities. The map
// is one-to-one, so equal bounds require exactly those bits, whatever the data's real type is.
static inline int rank(int bits) { return bits < 0 ? bits ^ INT_MAX : bits; }

__kernel void check_bounds(const __global int* words, const __global int* low,
                           const __global int* high, ulong count, __global int* outside) {
  const size_t i = get_global_id(0);
  if (i < count && (rank(words[i]) < rank(low[i]) || rank(words[i]) > rank(high[i]))) *outside = 1;
}
