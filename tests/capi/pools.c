#include "checks.h"

CASE(memory_is_preallocated_and_released) {
  OK(daliPreallocateDeviceMemory(1 << 20, 0));
  OK(daliPreallocatePinnedMemory(1 << 20));
  REFUSED(CUDA_ERROR, daliPreallocateDeviceMemory(1, 5));
  SAYS("only GPU 0");
  REFUSED(OUT_OF_MEMORY, daliPreallocateDeviceMemory((size_t)1 << 60, 0));
  OK(daliReleaseUnusedMemory());
}
