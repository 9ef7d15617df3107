// PTX addresses shared memory by 32-bit offsets.
#pragma once

using SharedAddress = unsigned;

__device__ inline SharedAddress shared_address(const void* pointer) {
  return SharedAddress(__cvta_generic_to_shared(pointer));
}

template <typename T>
__device__ inline T* shared_pointer(SharedAddress address) {
  return static_cast<T*>(__cvta_shared_to_generic(address));
}
