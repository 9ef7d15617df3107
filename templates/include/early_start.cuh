// Programmatic dependent launch, on Hopper and later.
#pragma once

// For a kernel that is launched to start early: waits until the kernel ahead of it has ended, and
// lets the one behind it start setting up.
__device__ inline void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}
