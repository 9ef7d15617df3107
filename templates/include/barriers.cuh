// Hopper's ways for warps and blocks to wait for each other.
#pragma once
#include "shared_address.cuh"

// An mbarrier: a phase ends once all arrivals, and all bytes that were announced, are in.
struct Barrier {
  static constexpr int BYTES = 8;
  SharedAddress address;

  __device__ void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals));
  }

  __device__ void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  __device__ void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  // Arrives on the same barrier in another block of the cluster.
  __device__ void arrive_in_block(int rank) const {
    SharedAddress twin;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(twin) : "r"(address), "r"(rank));
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(twin) : "memory");
  }

  // Returns once the phase of this parity has ended. A fresh barrier lets parity 1 straight
  // through.
  __device__ void wait(int parity) const {
    int ended;
    do {
      asm volatile(
          "{ .reg .pred ended;\n"
          "  mbarrier.try_wait.parity.shared::cta.b64 ended, [%1], %2;\n"
          "  selp.b32 %0, 1, 0, ended; }"
          : "=r"(ended)
          : "r"(address), "r"(parity)
          : "memory");
    } while (!ended);
  }
};

// A position in a ring of pipeline stages; the parity flips each time it wraps around.
template <int STAGES>
struct Ring {
  int stage = 0, parity = 0;

  __device__ void advance() {
    if (++stage == STAGES) {
      stage = 0;
      parity ^= 1;
    }
  }
};

// Makes freshly initialised barriers visible to the copy engine and to the rest of the cluster.
__device__ inline void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// Barrier 0 belongs to __syncthreads().
__device__ inline void sync_warpgroup(int warpgroup) {
  asm volatile("bar.sync %0, 128;" ::"r"(warpgroup + 1) : "memory");
}

// It orders no memory accesses, which would cost over a microsecond; publish_barriers() does that.
__device__ inline void sync_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}
