#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace telquel::cpu {

// While this object lives, its thread treats subnormal numbers as zero (FTZ and DAZ on x86, FZ on Arm).
// Arithmetic on subnormals is a hundred times slower on many processors.
class SubnormalsFlushed {
 public:
  SubnormalsFlushed() { set_mode(saved_ | kFlushBits); }
  ~SubnormalsFlushed() { set_mode(saved_); }
  SubnormalsFlushed(const SubnormalsFlushed&) = delete;
  SubnormalsFlushed& operator=(const SubnormalsFlushed&) = delete;

 private:
#ifdef __x86_64__
  static constexpr uint64_t kFlushBits = 0x8040;
  static uint64_t mode() { return _mm_getcsr(); }
  static void set_mode(uint64_t bits) { _mm_setcsr(static_cast<uint32_t>(bits)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlushBits = 1 << 24;
  static uint64_t mode() {
    uint64_t bits = 0;
    asm volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
  }
  static void set_mode(uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits) : "memory"); }
#else
  static constexpr uint64_t kFlushBits = 0;
  static uint64_t mode() { return 0; }
  static void set_mode(uint64_t /*bits*/) {}
#endif

  uint64_t saved_ = mode();
};

}  // namespace telquel::cpu
