#include "cli/migrating/devstral/numpy.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <zip.h>

#include <cstdint>
#include <memory>

#include "base/error.h"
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
  file += {static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  return file.append(header).append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

std::string to_npz(const std::map<std::string, std::string>& arrays) {
  // The zip entries get a fixed date, the one that NumPy uses, so that equal arrays give identical files.
  constexpr uint16_t kFirstOfJanuary1980 = 0x21;
  // The archive is built in memory, where only an allocation can fail.
  const auto require = [](bool done) {
    if (!done) fail(ErrorCode::kOutOfMemory, "the .npz file does not fit in memory; use a shorter prompt");
  };
  const std::unique_ptr<zip_source_t, decltype(&zip_source_free)> memory(
      zip_source_buffer_create(nullptr, 0, 0, nullptr), zip_source_free);
  zip_t* archive = zip_open_from_source(memory.get(), ZIP_TRUNCATE, nullptr);
  require(archive != nullptr);
  zip_source_keep(memory.get());  // so that the buffer outlives zip_close()
  for (const auto& [name, bytes] : arrays) {
    const int64_t entry = zip_file_add(archive, (name + ".npy").c_str(),
                                       zip_source_buffer(archive, bytes.data(), bytes.size(), 0), 0);
    require(entry >= 0 && zip_set_file_compression(archive, entry, ZIP_CM_STORE, 0) == 0 &&
            zip_file_set_dostime(archive, entry, 0, kFirstOfJanuary1980, 0) == 0);
  }
  zip_stat_t status{};
  require(zip_close(archive) == 0 && zip_source_stat(memory.get(), &status) == 0 &&
          zip_source_open(memory.get()) == 0);
  std::string file(status.size, '\0');
  require(zip_source_read(memory.get(), file.data(), file.size()) == std::ssize(file));
  return file;
}

Path with_extension(const std::string& path, std::string_view extension) {
  return path.ends_with(extension) ? path : path + std::string(extension);
}

}  // namespace telquel::cli
