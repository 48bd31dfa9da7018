// A test kernel, y[i] = 2 x[i] + 1, which shows whether a device can build, run and time code.
__kernel void probe(const __global float* x, __global float* y) {
  const size_t i = get_global_id(0);
  y[i] = 2.0f * x[i] + 1.0f;
}
