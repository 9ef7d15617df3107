// Programmatic dependent launch, on Hopper and later.
#pragma once

// For a kernel that is launched to start early: waits until the kernel ahead of it has ended, and
// lets the one behind it start setting up.
__device__ inline void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// The same, once these indices or pointers have been computed. The compiler would put that work off
// until after the wait, where it costs time, unless the wait seems to depend on it.
template <typename... Computed>
__device__ inline void await_previous_kernel(Computed... computed) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "{ .reg .pred either; setp.eq.u32 either, %0, 1;\n"
      "  @either griddepcontrol.wait; @!either griddepcontrol.wait; }\n"
      "griddepcontrol.launch_dependents;" ::"r"(unsigned((size_t(computed) ^ ...)))
      : "memory");
#endif
}
