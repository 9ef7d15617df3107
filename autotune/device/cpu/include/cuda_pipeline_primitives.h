// Asynchronous copies to shared memory. They land at the last moment, so a missing wait shows.
#pragma once

inline void __pipeline_memcpy_async(void* target, const void* source, size_t bytes,
                                    size_t zero_fill = 0) {
  if ((size_t(target) | size_t(source)) % bytes) __builtin_trap();  // As a misaligned vector does.
  cuda_on_cpu::start_copy(target, source, bytes - zero_fill, zero_fill);
}

inline void __pipeline_commit() { cuda_on_cpu::commit_copies(); }
inline void __pipeline_wait_prior(size_t commits) { cuda_on_cpu::wait_for_copies(commits); }
