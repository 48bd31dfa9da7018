// Shows that a device can build and run code: y[i] = 2 x[i] + 1. It has no parameters that matter.
__kernel void probe(const __global float* x, __global float* y) {
  const size_t i = get_global_id(0);
  y[i] = 2.0f * x[i] + 1.0f;
}
