#include "backends/vulkan/plan/block_band.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/vulkan/plan/matrix_layout.h"
#include "base/numbers.h"
#include "tensor/code_books.h"

namespace telquel::vulkan {
namespace {

// Where the four parts are in a stored block, in bytes. tensor/blocks.cc describes the fields.
struct BlockParts {
  // The first `stride` columns take the lowest bits of `stride` bytes, the next ones the bits above those,
  // and so on until those bytes are full.
  struct Bits {
    int at = 0, bits = 0, stride = 0;
  };
  struct Bytes {
    int at = 0, count = 0;
  };
  Bits low, high;
  Bytes head, rest;
};

// In the order of kBlockTypes.
constexpr auto kBlockParts = std::to_array<BlockParts>({
    {{2, 4, 16}, {}, {0, 2}, {}},                     // Q4_0
    {{4, 4, 16}, {}, {0, 4}, {}},                     // Q4_1
    {{6, 4, 16}, {2, 1, 1}, {0, 2}, {}},              // Q5_0
    {{8, 4, 16}, {4, 1, 1}, {0, 4}, {}},              // Q5_1
    {{2, 8, 32}, {}, {0, 2}, {}},                     // Q8_0
    {{16, 2, 32}, {}, {80, 4}, {0, 16}},              // Q2_K
    {{32, 2, 32}, {0, 1, 32}, {108, 2}, {96, 12}},    // Q3_K
    {{16, 4, 32}, {}, {0, 16}, {}},                   // Q4_K
    {{48, 4, 32}, {16, 1, 32}, {0, 16}, {}},          // Q5_K
    {{0, 4, 64}, {128, 2, 32}, {208, 2}, {192, 16}},  // Q6_K
    {{2, 4, 16}, {}, {0, 2}, {}},                     // IQ4_NL
    {{8, 4, 16}, {}, {0, 8}, {}},                     // IQ4_XS
    {{1, 4, 16}, {}, {0, 1}, {}},                     // MXFP4
    {{4, 4, 8}, {}, {0, 4}, {}},                      // NVFP4
    {{}, {}, {0, 2}, {2, 48}},                        // IQ1_S
    {{}, {}, {48, 8}, {0, 48}},                       // IQ1_M
    {{}, {}, {0, 2}, {2, 64}},                        // IQ2_XXS
    {{}, {}, {0, 2}, {2, 72}},                        // IQ2_XS
    {{}, {}, {0, 2}, {2, 80}},                        // IQ2_S
    {{}, {}, {0, 2}, {2, 96}},                        // IQ3_XXS
    {{}, {}, {0, 2}, {2, 108}},                       // IQ3_S
});
static_assert(kBlockParts.size() == kBlockTypes.size());

size_t index_of_block_type(DType dtype) {
  return std::ranges::find(kBlockTypes, dtype) - kBlockTypes.begin();
}

// Writes one row's pieces of a part, which starts at `part`. Returns where the next part starts.
std::byte* interleave(const void* source, int64_t bytes, int64_t piece, int64_t lane, std::byte* part) {
  for (int64_t at = 0; at < bytes; at += piece)
    std::memcpy(part + at * kBandRows + lane * piece, static_cast<const std::byte*>(source) + at, piece);
  return part + bytes * kBandRows;
}

}  // namespace

const BlockBand& BlockBand::of(DType dtype) {
  static const std::vector<BlockBand> kAll(kBlockTypes.begin(), kBlockTypes.end());
  return kAll[index_of_block_type(dtype)];
}

BlockBand::BlockBand(DType dtype) : dtype_(dtype) {
  const BlockParts& parts = kBlockParts[index_of_block_type(dtype)];
  const int low_words = static_cast<int>(block_layout(dtype).cols) * parts.low.bits / 32;
  if (parts.low.bits > 0) add_moves(parts.low.at, parts.low.bits, parts.low.stride, 0);
  if (parts.high.bits > 0) add_moves(parts.high.at, parts.high.bits, parts.high.stride, low_words);
}

// A quad's four codes move together, unless the block keeps them in one byte.
void BlockBand::add_moves(int at, int bits, int stride, int first_word) {
  const int per_byte = 8 / bits, together = stride == 1 ? 1 : 4;
  const uint32_t mask = ((1U << bits) - 1) * (together == 1 ? 1 : 0x01010101);
  for (int col = 0; col < block_layout(dtype_).cols; col += together) {
    const int layer = col / stride, quad = col / 4;
    moves_.push_back({at + layer / per_byte * stride + col % stride, layer % per_byte * bits, mask,
                      first_word + quad / per_byte, col % 4 * 8 + quad % per_byte * bits});
  }
}

void BlockBand::write(const Matrix& matrix, int64_t first_row, std::byte* out) const {
  const BlockLayout& layout = block_layout(dtype_);
  const auto& [low, high, head, rest] = kBlockParts[index_of_block_type(dtype_)];
  const int64_t low_bytes = layout.cols * low.bits / 8, high_bytes = layout.cols * high.bits / 8;
  const int64_t blocks = matrix.cols / layout.cols, rows = std::min(kBandRows, matrix.rows - first_row);
  if (rows < kBandRows) std::memset(out, 0, kBandRows * blocks * layout.bytes);
  std::vector<uint32_t> words((low_bytes + high_bytes) / 4);
  for (int64_t index = 0; index < blocks; ++index) {
    for (int64_t lane = 0; lane < rows; ++lane) {
      const int64_t row = matrix.first_row + first_row + lane;
      const std::byte* block =
          matrix.codes.data + (row * matrix.codes.row_stride / layout.cols + index) * layout.bytes;
      std::ranges::fill(words, 0);
      for (const Move& move : moves_) {
        const auto word = load_unaligned<uint32_t>(block + move.from);
        words[move.to] |= (word >> move.from_shift & move.mask) << move.to_shift;
      }
      std::byte* part = out + index * kBandRows * layout.bytes;
      part = interleave(words.data(), low_bytes, std::min<int64_t>(16, kStepCols * low.bits / 8), lane, part);
      part = interleave(words.data() + low_bytes / 4, high_bytes, kStepCols * high.bits / 8, lane, part);
      part = interleave(block + head.at, head.count, head.count, lane, part);
      interleave(block + rest.at, rest.count, 4, lane, part);
    }
  }
}

std::span<const std::byte> BlockBand::code_book() const {
  const auto bytes = [](const auto& table) { return std::as_bytes(std::span(&table, 1)); };
  if (dtype_ == DType::kIQ4_NL || dtype_ == DType::kIQ4_XS) return bytes(kIq4Values);
  if (dtype_ == DType::kIQ1_S || dtype_ == DType::kIQ1_M) return bytes(kIq1Grid);
  if (dtype_ == DType::kIQ2_XXS) return bytes(kIq2XxsGrid);
  if (dtype_ == DType::kIQ2_XS) return bytes(kIq2XsGrid);
  if (dtype_ == DType::kIQ2_S) return bytes(kIq2SGrid);
  if (dtype_ == DType::kIQ3_XXS) return bytes(kIq3XxsGrid);
  if (dtype_ == DType::kIQ3_S) return bytes(kIq3SGrid);
  return {};
}

}  // namespace telquel::vulkan
