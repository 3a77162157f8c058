#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tensor/matrix.h"

namespace telquel::vulkan {

// Rearranges a matrix of GGUF blocks for shaders/blocks.glsl. Every bit is kept and none is added. The blocks
// that a band's rows have at the same columns are stored together, in four parts:
//
// 1. The codes' low 2, 4 or 8 bits. A piece is 32 columns, or 16 of Q8_0.
// 2. The codes' high 1 or 2 bits, for codes of 3, 5 or 6 bits. A piece is 32 columns.
// 3. The head, which is one piece: the block's scale, and the sub-blocks' scales if 16 bytes hold them too.
// 4. The rest of the block, in pieces of one word. The IQ1, IQ2 and IQ3 types have all their codes here.
//
// Each part holds every row's first piece, then every row's second, and so on. In the first two, byte i of a
// word holds column i of successive quads (groups of four columns), lowest bits first, so that one mask
// extracts several codes.
class BlockBand {
 public:
  static const BlockBand& of(DType dtype);
  explicit BlockBand(DType dtype);

  // Writes the band of `matrix` that starts at `first_row`. Rows past the end are zeros.
  void write(const Matrix& matrix, int64_t first_row, std::byte* out) const;

  // The IQ types' table of values, as signed bytes. It is empty for the other types.
  std::span<const std::byte> code_book() const;

 private:
  // Copies some bits of the word at byte `from` of a block into word `to` of the block's rearranged codes.
  struct Move {
    int from, from_shift;
    uint32_t mask;
    int to, to_shift;
  };

  void add_moves(int at, int bits, int stride, int first_word);

  DType dtype_;
  std::vector<Move> moves_;
};

}  // namespace telquel::vulkan
