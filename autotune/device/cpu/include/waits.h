// What the scheduler does for groups within a warp, and for copies that a thread waits for later.
#pragma once
#include <stddef.h>

namespace cuda_on_cpu {

// Returns once these lanes have called it alike or have finished, or else once no other lane of the
// warp can go on. Gives those of them that came, and the caller.
unsigned wait_for_lanes(unsigned lanes);

// The lanes that reach the same line together.
unsigned converged_lanes(unsigned line);

// The target holds garbage until this thread has committed the copy, and waited for it.
void start_copy(void* target, const void* source, size_t bytes, size_t zeros_after);
void commit_copies();
void wait_for_copies(size_t newest_commits_left);

}  // namespace cuda_on_cpu
