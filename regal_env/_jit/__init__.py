"""Support for compiled code: numba decorators, intrinsics, handles, CSR arrays and threads."""
