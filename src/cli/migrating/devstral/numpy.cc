#include "cli/migrating/devstral/numpy.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <zlib.h>

#include "base/error.h"
#include "base/numbers.h"

namespace telquel::cli {
namespace {

std::string little_endian(uint64_t value, int bytes) {
  return {reinterpret_cast<const char*>(&value), static_cast<size_t>(bytes)};
}

uint64_t checksum(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

}  // namespace

std::string to_npy(std::span<const float> values, const Shape& shape) {
  using namespace std::string_literals;
  constexpr int64_t kPreamble = 10;
  std::string header =
      fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({},), }}", fmt::join(shape, ", "));
  header.resize(round_up(kPreamble + std::ssize(header) + 1, 64) - kPreamble, ' ');
  header.back() = '\n';
  std::string file = "\x93NUMPY\x01\x00"s;
  file += little_endian(header.size(), 2);
  return file.append(header).append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

std::string to_npz(const std::map<std::string, std::string>& arrays) {
  constexpr uint32_t kFirstOfJanuary1980 = 0x00210000;
  std::string archive;
  std::string directory;
  for (const auto& [name, bytes] : arrays) {
    const std::string file = name + ".npy";
    // The fields that a zip entry's local header and its central directory record share: version 2.0, no
    // flags, no compression, the date, the CRC-32, both sizes, and the lengths of the name and of the extra
    // field.
    const std::string fields = little_endian(20, 6) + little_endian(kFirstOfJanuary1980, 4) +
                               little_endian(checksum(bytes), 4) + little_endian(bytes.size(), 4) +
                               little_endian(bytes.size(), 4) + little_endian(file.size(), 4);
    directory.append("PK\1\2")
        .append(little_endian(20, 2))
        .append(fields)
        .append(10, '\0')
        .append(little_endian(archive.size(), 4))
        .append(file);
    archive.append("PK\3\4").append(fields).append(file).append(bytes);
  }
  if (archive.size() > UINT32_MAX)
    fail(ErrorCode::kUnsupported, "an .npz file of more than 4 GiB cannot be written; use a shorter prompt");
  const std::string count = little_endian(arrays.size(), 2);
  const std::string end = "PK\5\6" + little_endian(0, 4) + count + count +
                          little_endian(directory.size(), 4) + little_endian(archive.size(), 6);
  return archive.append(directory).append(end);
}

Path with_extension(const std::string& path, std::string_view extension) {
  return path.ends_with(extension) ? path : path + std::string(extension);
}

}  // namespace telquel::cli
