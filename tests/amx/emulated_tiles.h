#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <stdexcept>

namespace telquel::testing {

// One thread's AMX tile registers, after the instructions' descriptions in Intel's Software Developer's
// Manual. Where the processor would fault, a method throws std::logic_error.
class EmulatedTiles {
 public:
  // LDTILECFG, with palette 1. The operand is read by the manual's byte offsets.
  void configure(const void* operand) {
    std::array<uint8_t, 64> bytes{};
    std::memcpy(bytes.data(), operand, bytes.size());
    require(bytes[0] == 1 && bytes[1] == 0, "the palette must be 1, and the start row 0");
    for (int i = 2; i < 64; ++i)
      require((i >= 16 && i < 32) || (i >= 48 && i < 56) || bytes[i] == 0, "a reserved byte is set");
    for (int i = 0; i < kCount; ++i) {
      const Tile tile{bytes[48 + i], bytes[16 + 2 * i] | bytes[17 + 2 * i] << 8};
      require(tile.rows <= 16 && tile.row_bytes <= 64, "a tile is too large");
      require((tile.rows == 0) == (tile.row_bytes == 0), "a tile is empty in one dimension only");
      tiles_[i] = tile;
    }
  }

  void release() { tiles_ = {}; }
  void zero(int index) { configured(index).words = {}; }

  void load(int index, const void* p, int64_t stride) {
    Tile& tile = of_words(index);
    for (int row = 0; row < tile.rows; ++row)
      std::memcpy(tile.words[row].data(), static_cast<const char*>(p) + row * stride, tile.row_bytes);
  }

  void store(int index, void* p, int64_t stride) {
    const Tile& tile = of_words(index);
    for (int row = 0; row < tile.rows; ++row)
      std::memcpy(static_cast<char*>(p) + row * stride, tile.words[row].data(), tile.row_bytes);
  }

  // TDPBF16PS. The even and the odd products are summed apart, from zero, by fused multiply-adds. The two
  // sums are then added, and the result is added to C.
  void multiply_bf16(int c, int a, int b) {
    multiply(c, a, b, [](Row& sums, const Row& left, const Tile& right) {
      std::array<float, 16> even{}, odd{};
      for (int k = 0; k < right.rows; ++k) {
        for (int n = 0; n < 16; ++n) {
          even[n] = add_product(even[n], left[k] << 16, right.words[k][n] << 16);
          odd[n] = add_product(odd[n], left[k] & 0xFFFF0000, right.words[k][n] & 0xFFFF0000);
        }
      }
      for (int n = 0; n < right.row_bytes / 4; ++n) {
        const float both = flushed(even[n] + odd[n]);
        sums[n] = std::bit_cast<uint32_t>(flushed(flushed(std::bit_cast<float>(sums[n])) + both));
      }
    });
  }

  // TDPBSSD, whose sums wrap around.
  void multiply_int8(int c, int a, int b) {
    multiply(c, a, b, [](Row& sums, const Row& left, const Tile& right) {
      for (int k = 0; k < right.rows; ++k) {
        for (int shift = 0; shift < 32; shift += 8) {
          for (int n = 0; n < 16; ++n)
            sums[n] +=
                static_cast<int8_t>(left[k] >> shift) * static_cast<int8_t>(right.words[k][n] >> shift);
        }
      }
    });
  }

  // The tile unit treats subnormal inputs and results as zero, whatever the thread's floating-point mode is.
  static float flushed(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    return std::bit_cast<float>(bits & ((bits & 0x7F800000) == 0 ? 0x80000000 : 0xFFFFFFFF));
  }

 private:
  static constexpr int kCount = 8;
  using Row = std::array<uint32_t, 16>;
  struct Tile {
    int rows = 0;
    int row_bytes = 0;
    std::array<Row, 16> words{};  // zero outside the tile's shape
  };

  static void require(bool holds, const char* otherwise) {
    if (!holds) throw std::logic_error(otherwise);
  }

  // A product of two bf16 values is exact in a double, so this rounds as a fused multiply-add does.
  static float add_product(float sum, uint32_t a, uint32_t b) {
    const double product = double{flushed(std::bit_cast<float>(a))} * flushed(std::bit_cast<float>(b));
    return flushed(static_cast<float>(sum + product));
  }

  Tile& configured(int index) {
    require(index >= 0 && index < kCount && tiles_[index].rows > 0, "a tile is not configured");
    return tiles_[index];
  }

  Tile& of_words(int index) {
    require(configured(index).row_bytes % 4 == 0, "a tile's rows are not whole 32-bit words");
    return tiles_[index];
  }

  template <class AddRow>
  void multiply(int c, int a, int b, const AddRow& add_row) {
    require(c != a && c != b && a != b, "a product's three tiles must differ");
    Tile& sums = of_words(c);
    const Tile &left = of_words(a), &right = of_words(b);
    require(sums.rows == left.rows && sums.row_bytes == right.row_bytes && left.row_bytes == 4 * right.rows,
            "the tiles' shapes do not match");
    for (int m = 0; m < sums.rows; ++m) add_row(sums.words[m], left.words[m], right);
  }

  std::array<Tile, kCount> tiles_{};
};

}  // namespace telquel::testing
