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

 public:
  static int64_t bytes(int64_t cols) {
    return parts(cols, kBlock) * (kSteps + Math::kExtraInputs) * sizeof(typename Math::Input);
  }

  static void pack(const PackJob& job) {
    const int64_t tile_start = job.token - job.token % kTileTokens;
    const int64_t tile_tokens = min(kTileTokens, job.tokens - tile_start);
    auto* out = reinterpret_cast<typename Math::Input*>(job.packed + tile_start * bytes(job.cols)) +
                job.token % kTileTokens;
    for (int64_t start = 0; start < job.cols; start += kBlock) {
      const float* block = job.x + start;
      int64_t count = job.cols - start;
      float ordered[kBlock];
      if (!kColumns.in_order || job.order != nullptr) {
        gather(job, start, ordered);
        block = ordered;
        count = kBlock;
      }
      if constexpr (kQuantises) {
        Math::template quantise<kSteps>(block, {out, tile_tokens});
      } else {
        for (int step = 0; step < kSteps; ++step) {
          out[step * tile_tokens] =
              Math::from_floats(block + step * Math::kColumns, count - step * Math::kColumns);
        }
      }
      out += (kSteps + Math::kExtraInputs) * tile_tokens;
    }
  }
};

}  // namespace telquel::cpu::TELQUEL_BUILD
