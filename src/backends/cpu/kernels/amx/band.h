#pragma once

#include "backends/cpu/kernels/amx/inputs.h"
#include "backends/cpu/kernels/groups.h"

namespace telquel::cpu::TELQUEL_BUILD {

inline constexpr int64_t kBandRows = 16;

// Reads the codes, scales and zero points of up to 16 consecutive rows of weights, with a row in each lane.
// Lanes beyond the last row hold zero codes, and the last row's scales and zero points.
class Band {
 public:
  Band() = default;
  Band(const Weights& weights, int64_t first_row, int64_t rows) : weights_(&weights), rows_(rows) {
    codes_ = weights.codes + first_row * weights.row_bytes;
    if (weights.scales.data == nullptr) return;
    scales_ = scales_of(weights, first_row);
    zeros_ = zeros_of(weights, first_row, 0);
    for (int lane = 0; lane < kBandRows; ++lane) {
      const int64_t row = min(lane, rows - 1);
      scale_offsets_[lane] = scales_of(weights, first_row + row) - scales_;
      zero_offsets_[lane] = row * weights.groups;
    }
  }

  // Transposes a *block*, the 64 bytes of each row from `offset` on, so that words[i] holds each row's i-th
  // 32-bit word. A row has `left` bytes from `offset` on.
  TELQUEL_INLINE void read_block(int64_t offset, int64_t left, Words* words) const {
    const std::byte* codes = codes_ + offset;
    int64_t stride = weights_->row_bytes;
    Words padded[kBandRows];
    if (left < kLineBytes || rows_ < kBandRows) [[unlikely]] {
      pad_block(codes, min(left, kLineBytes), padded);
      codes = reinterpret_cast<const std::byte*>(padded);
      stride = kLineBytes;
    }
    // The loads do half of the transposition. They finish with four rows before they start on the others,
    // because all 16 may compete for one set of the L1 cache.
    TELQUEL_UNROLL for (int i = 0; i < 16; ++i) {
      words[i % 4 * 4 + i / 4] = load_quarters(codes + i / 4 * stride + i % 4 * 16, 4 * stride);
    }
    TELQUEL_UNROLL for (int i = 0; i < 16; i += 4) transpose_quarters(words + i);
  }

  // Converts to floats the scales of `count` runs of 2^run_shift columns, from `column` on.
  void read_scales(int64_t column, int run_shift, int64_t count, Floats* out) const {
    const int64_t bytes_each = weights_->scales.bytes_each;
    with_scale_type(weights_->scales.type, [&]<ScaleType kType>() __attribute__((always_inline)) {
      Words words{};
      int64_t gathered = -4;  // where `words` starts, in a row of scales
      for (int64_t run = 0; run < count; ++run) {
        const int64_t offset = group_of(column + (run << run_shift)) * bytes_each;
        if (offset >= gathered + 4) words = gather_scales(gathered = offset);
        out[run] = widen_scale<kType>(words >> static_cast<uint32_t>(8 * (offset - gathered)));
      }
    });
  }

  // Returns each row's zero point at `column`, repeated in all four bytes of its lane.
  TELQUEL_INLINE Bytes read_zeros(int64_t column) const {
    if (zeros_ == nullptr) return Bytes{} + static_cast<uint8_t>(weights_->zero);
    return bytes_of((gather_words(zeros_ + group_of(column), zero_offsets_) & 0xFF) * 0x01010101);
  }

 private:
  // The padding after the last column counts as part of the last group.
  int64_t group_of(int64_t column) const {
    return min(column >> weights_->group_shift, weights_->groups - 1);
  }

  // What follows a row may be unmapped, or NaN, so a partial block is read from a copy.
  [[gnu::noinline]] void pad_block(const std::byte* codes, int64_t bytes, Words* padded) const {
    __builtin_memset(padded, 0, kBandRows * kLineBytes);
    for (int64_t row = 0; row < rows_; ++row)
      __builtin_memcpy(padded + row, codes + row * weights_->row_bytes, bytes);
  }

  // Transposes the four squares of 4 by 4 words that lie side by side in four vectors.
  TELQUEL_INLINE static void transpose_quarters(Words* v) {
    const Words low[2] = {interleave<0>(v[0], v[2]), interleave<0>(v[1], v[3])};
    const Words high[2] = {interleave<2>(v[0], v[2]), interleave<2>(v[1], v[3])};
    v[0] = interleave<0>(low[0], low[1]);
    v[1] = interleave<2>(low[0], low[1]);
    v[2] = interleave<0>(high[0], high[1]);
    v[3] = interleave<2>(high[0], high[1]);
  }

  // Within every four lanes, returns a[kAt] b[kAt] a[kAt + 1] b[kAt + 1].
  template <int kAt>
  TELQUEL_INLINE static Words interleave(Words a, Words b) {
    return __builtin_shufflevector(a, b, kAt, kAt + 16, kAt + 1, kAt + 17, kAt + 4, kAt + 20, kAt + 5,
                                   kAt + 21, kAt + 8, kAt + 24, kAt + 9, kAt + 25, kAt + 12, kAt + 28,
                                   kAt + 13, kAt + 29);
  }

  // Loads four bytes of each row's scales, but nothing beyond the matrix's last scale.
  TELQUEL_INLINE Words gather_scales(int64_t offset) const {
    const std::byte* p = scales_ + offset;
    const int64_t left = weights_->scales.end - p;
    if (left >= scale_offsets_[kBandRows - 1] + int64_t{4}) [[likely]]
      return gather_words(p, scale_offsets_);
    uint32_t words[kBandRows] = {};
    for (int lane = 0; lane < kBandRows; ++lane)
      __builtin_memcpy(words + lane, p + scale_offsets_[lane], min(4, left - scale_offsets_[lane]));
    return load<Words>(words);
  }

  // Converts the scale in the lowest bits of each lane.
  template <ScaleType kType>
  TELQUEL_INLINE static Floats widen_scale(Words words) {
    if constexpr (kType == ScaleType::kF16) return widen_low_f16(words);
    if constexpr (kType == ScaleType::kBf16) return floats_of(words << 16);
    if constexpr (kType == ScaleType::kE4M3)
      return widen_low_f16((words & 0x80) << 8 | (words & 0x7F) << 7) * kE4M3Unit;
    if constexpr (kType == ScaleType::kE8M0) return floats_of((words & 0xFF) << 23);
    return floats_of(words);
  }

  Words scale_offsets_;  // in bytes from the first row's
  Words zero_offsets_;
  const Weights* weights_;
  int64_t rows_;
  const std::byte* codes_;
  const std::byte* scales_ = nullptr;
  const uint8_t* zeros_ = nullptr;
};

}  // namespace telquel::cpu::TELQUEL_BUILD
