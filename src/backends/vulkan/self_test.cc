#include "backends/vulkan/self_test.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>

namespace telquel::vulkan {

bool keeps_f16_subnormals(Device& device) {
  // One block of Q8_0, whose scale is the subnormal 0x0201.
  std::array<uint8_t, 34> block{};
  std::iota(block.begin(), block.end(), 1);
  const Matrix row = Matrix::dense({"", DType::kQ8_0, {}, std::as_bytes(std::span(block))}, 1, 32);

  Program program;
  program.values.push_back({"", row.cols});
  program.values[0].kept = true;
  program.nodes.push_back({Embed{row}, {}, 0});
  Batch batch;
  batch.add_sequence(std::array<TokenId, 1>{0}, 0, 0, {});
  const auto executable = device.compile(program, {1, 1, 1});
  executable->run(batch);
  return std::ranges::equal(executable->read(0, 0), row.decoded_row(0));
}

}  // namespace telquel::vulkan
