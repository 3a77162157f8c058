#include "cli/numpy.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/numbers.h"

namespace telquel::cli {

std::string to_npy(std::span<const float> values, const Shape& shape) {
  using namespace std::string_literals;
  constexpr int64_t kPreamble = 10;
  std::string header =
      fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({},), }}", fmt::join(shape, ", "));
  header.resize(round_up(kPreamble + std::ssize(header) + 1, 64) - kPreamble, ' ');
  header.back() = '\n';
  std::string file = "\x93NUMPY\x01\x00"s;
  file += static_cast<char>(header.size() & 0xFF);
  file += static_cast<char>(header.size() >> 8);
  return file.append(header).append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

Path with_extension(const std::string& path, std::string_view extension) {
  return path.ends_with(extension) ? path : path + std::string(extension);
}

}  // namespace telquel::cli
