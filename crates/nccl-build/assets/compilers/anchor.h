// Before CUDA 12.9, nvcc names a unit's private symbols after its first public one, and
// after a random number if it has none. This gives every unit one.
int NCCL_SRC_ANCHOR = 1;
