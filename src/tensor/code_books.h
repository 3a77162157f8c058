#pragma once

#include <cstdint>

// The code books of GGUF's IQ types, which are constants of the format. A code of IQ4 is the index of one
// value. A code of IQ1, IQ2 or IQ3 is the index of a grid point, which gives several consecutive weights.

namespace telquel {

inline constexpr int8_t kIq4Values[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                          1,    13,   25,  38,  53,  69,  89,  113};

template <int kPoints, int kWidth>
struct Grid {
  int8_t points[kPoints][kWidth];
};

extern const Grid<2048, 8> kIq1Grid;  // each value is -1, 0 or 1
// These hold magnitudes. The signs are stored in the blocks.
extern const Grid<256, 8> kIq2XxsGrid;
extern const Grid<512, 8> kIq2XsGrid;
extern const Grid<1024, 8> kIq2SGrid;
extern const Grid<256, 4> kIq3XxsGrid;
extern const Grid<512, 4> kIq3SGrid;

}  // namespace telquel
