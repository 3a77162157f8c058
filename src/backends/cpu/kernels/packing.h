#pragma once

#include "backends/cpu/kernels/vector.h"

// Packs the input of a matrix product: converts it to the kernel's type and to the Reader's column order,
// once for all of the matrix's rows. The result is [tile of tokens][step][token of the tile], with zeros past
// the last column.

namespace telquel::cpu::TELQUEL_BUILD {

template <class Math, int kSteps, class Order>
class Packer {
  static constexpr int kBlock = kSteps * Math::kColumns;
  // Whether the input is rounded to integers. A block is then gathered as one vector for each of the
  // kPerLane numbers of a lane, so that no work crosses the lanes.
  static constexpr int kPerLane = Math::kColumns / kLanes;
  static constexpr bool kQuantises = Math::kExtraInputs > 0;

  struct Columns {
    uint16_t of_slot[kBlock];
    bool in_order = true;
  };
  static consteval Columns list_columns() {
    Columns columns{};
    for (int slot = 0; slot < kBlock; ++slot) {
      const int place =
          kQuantises ? slot % kLanes * kPerLane + slot / kLanes % kPerLane : slot % Math::kColumns;
      columns.of_slot[slot] = Order::column(slot / Math::kColumns, place);
      columns.in_order &= columns.of_slot[slot] == slot;
    }
    return columns;
  }
  static constexpr Columns kColumns = list_columns();

  static void gather(const PackJob& job, int64_t start, float* block) {
    if (job.order == nullptr && start + kBlock <= job.cols) {
      for (int slot = 0; slot < kBlock; ++slot) block[slot] = job.x[start + kColumns.of_slot[slot]];
      return;
    }
    for (int slot = 0; slot < kBlock; ++slot) {
      const int64_t col = start + kColumns.of_slot[slot];
      block[slot] = col < job.cols ? job.x[job.order != nullptr ? job.order[col] : col] : 0;
    }
  }

  static void convert(const PackJob& job, Strided<typename Math::Input> out) {
    for (int64_t start = 0; start < job.cols; start += kBlock) {
      const float* block = job.x + start;
      int64_t count = job.cols - start;
      float ordered[kBlock];
      if (!kColumns.in_order || job.order != nullptr) {
        gather(job, start, ordered);
        block = ordered;
        count = kBlock;
      }
      for (int step = 0; step < kSteps; ++step, out.data += out.stride)
        *out.data = Math::from_floats(block + step * Math::kColumns, count - step * Math::kColumns);
    }
  }

  // Takes together the blocks that share a scale.
  static void quantise(const PackJob& job, Strided<typename Math::Input> out) {
    constexpr int64_t kMostTogether = kScalesSegments<Math> ? kMostSegmentBlocks<Math, kSteps> : 1;
    const int64_t blocks = parts(job.cols, kBlock), together = segment_length(blocks, kMostTogether);
    for (int64_t first = 0; first < blocks; first += together) {
      const int64_t count = min(together, blocks - first);
      float ordered[kMostTogether * kBlock];
      for (int64_t i = 0; i < count; ++i) gather(job, (first + i) * kBlock, ordered + i * kBlock);
      const Bits largest = largest_magnitudes(ordered, count * kBlock);
      for (int64_t i = 0; i < count; ++i, out.data += (kSteps + Math::kExtraInputs) * out.stride)
        Math::template quantise<kSteps>(ordered + i * kBlock, largest, out);
    }
  }

 public:
  static int64_t bytes(int64_t cols) {
    return parts(cols, kBlock) * (kSteps + Math::kExtraInputs) * sizeof(typename Math::Input);
  }

  static void pack(const PackJob& job) {
    const int64_t tile_start = job.token - job.token % kTileTokens;
    const int64_t tile_tokens = min(kTileTokens, job.tokens - tile_start);
    auto* out = reinterpret_cast<typename Math::Input*>(job.packed + tile_start * bytes(job.cols)) +
                job.token % kTileTokens;
    if constexpr (kQuantises) {
      quantise(job, {out, tile_tokens});
    } else {
      convert(job, {out, tile_tokens});
    }
  }
};

}  // namespace telquel::cpu::TELQUEL_BUILD
