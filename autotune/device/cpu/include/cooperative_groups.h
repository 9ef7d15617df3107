// Cooperative groups: a block, and any lanes of one warp, with their reductions, scans and copies.
// unsupported.py reads the assertions that begin "the CPU device lacks".
#pragma once

namespace cooperative_groups {

class thread_group {
 public:
  explicit thread_group(unsigned lanes) : lanes(lanes) {}

  void sync() const { lanes ? __syncwarp(lanes) : __syncthreads(); }
  unsigned size() const { return lanes ? __popc(lanes) : blockDim.x * blockDim.y * blockDim.z; }
  unsigned num_threads() const { return size(); }
  unsigned thread_rank() const {
    return lanes ? __popc(lanes & ((1u << cuda_on_cpu::lane()) - 1)) : cuda_on_cpu::thread_rank();
  }

  unsigned lanes;  // Of this thread's warp. 0 stands for the whole block.
};

struct thread_block : thread_group {
  thread_block() : thread_group(0) {}

  static void sync() { __syncthreads(); }
  static unsigned size() { return blockDim.x * blockDim.y * blockDim.z; }
  static unsigned num_threads() { return size(); }
  static unsigned thread_rank() { return cuda_on_cpu::thread_rank(); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 group_dim() { return blockDim; }
  static dim3 dim_threads() { return blockDim; }
};

struct grid_group {
  static dim3 dim_blocks() { return gridDim; }
  static dim3 group_dim() { return gridDim; }
  static dim3 block_index() { return blockIdx; }
  static unsigned long long num_blocks() { return 1ull * gridDim.x * gridDim.y * gridDim.z; }
  static unsigned long long block_rank() {
    return blockIdx.x + gridDim.x * (blockIdx.y + 1ull * gridDim.y * blockIdx.z);
  }
  static unsigned long long size() { return num_blocks() * thread_block::size(); }
  static unsigned long long num_threads() { return size(); }
  static unsigned long long thread_rank() {
    return block_rank() * thread_block::size() + thread_block::thread_rank();
  }

  template <bool POSSIBLE = false>
  void sync() const {
    static_assert(POSSIBLE, "the CPU device lacks grid_group::sync");
  }
};

// Its functions count in ranks where the intrinsics count in lanes.
class coalesced_group : public thread_group {
 public:
  explicit coalesced_group(unsigned lanes, unsigned place = 0, unsigned siblings = 1)
      : thread_group(lanes), place(place), siblings(siblings) {}

  unsigned meta_group_rank() const { return place; }
  unsigned meta_group_size() const { return siblings; }

  template <typename Value>
  Value shfl(Value value, unsigned rank) const {
    return cuda_on_cpu::shuffle(lanes, value, __fns(lanes, 0, rank % size() + 1));
  }
  template <typename Value>
  Value shfl_down(Value value, unsigned by) const { return from_rank(value, thread_rank() + by); }
  template <typename Value>
  Value shfl_up(Value value, unsigned by) const { return from_rank(value, thread_rank() - by); }

  int any(int vote) const { return __any_sync(lanes, vote); }
  int all(int vote) const { return __all_sync(lanes, vote); }
  unsigned ballot(int vote) const { return ranks_of(__ballot_sync(lanes, vote)); }
  template <typename Value>
  unsigned match_any(Value value) const { return ranks_of(__match_any_sync(lanes, value)); }
  template <typename Value>
  unsigned match_all(Value value, int& all_match) const {
    return ranks_of(__match_all_sync(lanes, value, &all_match));
  }

 protected:
  template <typename Value>
  Value from_rank(Value value, unsigned rank) const {
    return shfl(value, rank < size() ? rank : thread_rank());
  }

 private:
  unsigned ranks_of(unsigned chosen) const {
    unsigned ranks = 0;
    for (unsigned rest = lanes, rank = 0; rest; rest &= rest - 1, ++rank)
      if (chosen & rest & -rest) ranks |= 1u << rank;
    return ranks;
  }

  unsigned place, siblings;
};

template <unsigned TILE_LANES, typename Parent = void>
struct thread_block_tile : coalesced_group {
  static_assert(__builtin_popcount(TILE_LANES) == 1, "a tile's size must be a power of two");
  static_assert(TILE_LANES <= warpSize, "the CPU device lacks tiles of more than 32 threads");

  explicit thread_block_tile(const coalesced_group& group) : coalesced_group(group) {}
  template <typename Other>
  thread_block_tile(const thread_block_tile<TILE_LANES, Other>& tile) : coalesced_group(tile) {}

  static constexpr unsigned size() { return TILE_LANES; }
  static constexpr unsigned num_threads() { return TILE_LANES; }
  static unsigned thread_rank() { return cuda_on_cpu::lane() % TILE_LANES; }

  template <typename Value>
  Value shfl_xor(Value value, unsigned by) const { return from_rank(value, thread_rank() ^ by); }
};

inline thread_block this_thread_block() { return {}; }
inline grid_group this_grid() { return {}; }
inline coalesced_group coalesced_threads(unsigned line = __builtin_LINE()) {
  return coalesced_group(__activemask(line));
}

inline coalesced_group tiled_partition(const thread_group& parent, unsigned size) {
  if (size > warpSize || __popc(size) != 1) __trap();
  const unsigned place = parent.thread_rank() / size;
  const unsigned first = parent.lanes ? place * size : cuda_on_cpu::lane() / size * size;
  unsigned lanes = 0;
  for (unsigned rest = parent.lanes ? parent.lanes : ~0u, rank = 0; rest; rest &= rest - 1, ++rank)
    if (rank - first < size) lanes |= rest & -rest;
  return coalesced_group(lanes, place, (parent.size() + size - 1) / size);
}

template <unsigned TILE_LANES, typename Parent>
thread_block_tile<TILE_LANES, Parent> tiled_partition(const Parent& parent) {
  return thread_block_tile<TILE_LANES, Parent>(tiled_partition(parent, TILE_LANES));
}

inline thread_block_tile<1> this_thread() {
  return thread_block_tile<1>(coalesced_group(1u << cuda_on_cpu::lane()));
}

template <typename Label>
coalesced_group labeled_partition(const coalesced_group& parent, Label label) {
  const unsigned lanes = __match_any_sync(parent.lanes, label), first = lanes & -lanes;
  const unsigned firsts = __ballot_sync(parent.lanes, first == 1u << cuda_on_cpu::lane());
  return coalesced_group(lanes, __popc(firsts & (first - 1)), __popc(firsts));
}

inline coalesced_group binary_partition(const coalesced_group& parent, bool side) {
  const unsigned chosen = __ballot_sync(parent.lanes, side);
  if (!chosen || chosen == parent.lanes) return coalesced_group(parent.lanes);
  return coalesced_group(side ? chosen : parent.lanes & ~chosen, side, 2);
}

template <typename Group>
void sync(const Group& group) { group.sync(); }
template <typename Group>
auto thread_rank(const Group& group) { return group.thread_rank(); }
template <typename Group>
auto group_size(const Group& group) { return group.size(); }

#define CUDA_ON_CPU_OPERATOR(name, result)                      \
  template <typename Value>                                     \
  struct name {                                                 \
    Value operator()(Value a, Value b) const { return result; } \
  };
CUDA_ON_CPU_OPERATOR(plus, a + b)
CUDA_ON_CPU_OPERATOR(less, b < a ? b : a)
CUDA_ON_CPU_OPERATOR(greater, a < b ? b : a)
CUDA_ON_CPU_OPERATOR(bit_and, a & b)
CUDA_ON_CPU_OPERATOR(bit_or, a | b)
CUDA_ON_CPU_OPERATOR(bit_xor, a ^ b)
#undef CUDA_ON_CPU_OPERATOR

template <typename Value, typename Combine>
Value reduce(const coalesced_group& group, Value value, Combine combine) {
  return cuda_on_cpu::reduce_lanes(group.lanes, value, combine);
}

template <typename Value, typename Combine = plus<Value>>
Value inclusive_scan(const coalesced_group& group, Value value, Combine combine = {}) {
  for (unsigned delta = 1; delta < group.size(); delta *= 2) {
    const Value earlier = group.shfl_up(value, delta);
    if (delta <= group.thread_rank()) value = combine(value, earlier);
  }
  return value;
}

template <typename Value, typename Combine = plus<Value>>
Value exclusive_scan(const coalesced_group& group, Value value, Combine combine = {}) {
  const Value earlier = group.shfl_up(inclusive_scan(group, value, combine), 1);
  return group.thread_rank() ? earlier : Value{};
}

template <typename Function, typename... Arguments>
void invoke_one(const thread_group& group, Function&& function, Arguments&&... arguments) {
  if (group.thread_rank() == 0) function(std::forward<Arguments>(arguments)...);
}

template <typename Function, typename... Arguments>
auto invoke_one_broadcast(const coalesced_group& group, Function&& function,
                          Arguments&&... arguments) {
  std::decay_t<decltype(function(std::forward<Arguments>(arguments)...))> result{};
  if (group.thread_rank() == 0) result = function(std::forward<Arguments>(arguments)...);
  return group.shfl(result, 0);
}

// Each thread takes a slice, so the whole is there only once the group has waited.
inline void memcpy_async(const thread_group& group, void* target, const void* source,
                         size_t bytes) {
  const size_t rank = group.thread_rank(), start = bytes * rank / group.size();
  const size_t end = bytes * (rank + 1) / group.size();
  cuda_on_cpu::start_copy(static_cast<char*>(target) + start,
                          static_cast<const char*>(source) + start, end - start, 0);
  cuda_on_cpu::commit_copies();
}

template <typename Value>
void memcpy_async(const thread_group& group, Value* target, size_t room, const Value* source,
                  size_t count) {
  memcpy_async(group, target, source, min(room, count) * sizeof(Value));
}

template <unsigned COPIES_LEFT>
void wait_prior(const thread_group& group) {
  cuda_on_cpu::wait_for_copies(COPIES_LEFT);
  group.sync();
}

inline void wait(const thread_group& group) { wait_prior<0>(group); }

}  // namespace cooperative_groups
