// The part of cooperative groups that stands in for __syncthreads().
#pragma once

namespace cooperative_groups {

struct thread_block {
  void sync() const { __syncthreads(); }
  unsigned size() const { return blockDim.x * blockDim.y * blockDim.z; }
  unsigned thread_rank() const { return cuda_on_cpu::thread_rank(); }
  uint3 group_index() const { return blockIdx; }
  uint3 thread_index() const { return threadIdx; }
};

inline thread_block this_thread_block() { return {}; }
inline void sync(thread_block block) { block.sync(); }

}  // namespace cooperative_groups
