#include "formats/safetensors.h"

#include <simdjson.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/git_lfs.h"
#include "base/input_limits.h"
#include "base/numbers.h"
#include "formats/tensor_count.h"

namespace telquel {
namespace {

constexpr size_t kLongestTensorName = 4096;
constexpr int64_t kLargestOffset = int64_t{1} << 56;

struct Entry {
  Tensor tensor;
  int64_t begin;  // a byte offset, counted from the end of the header
  int64_t end;
};

[[noreturn]] void fail_truncated(const Path& path, uint64_t size, uint64_t needed, std::string_view remedy) {
  fail(ErrorCode::kBadFile, "{} is truncated: it has {} bytes but its header needs {}; {}", path.string(),
       size, needed, remedy);
}

std::string_view header_of(std::string_view file, const Path& path, std::string_view remedy) {
  refuse_lfs_pointer(file, path.string());
  if (file.size() < 9) fail_truncated(path, file.size(), 10, remedy);
  const auto length = load_unaligned<uint64_t>(reinterpret_cast<const std::byte*>(file.data()));
  if (file[8] != '{') {
    fail(ErrorCode::kBadFile, "{} is not a safetensors file: it does not start with a header", path.string());
  }
  if (std::cmp_greater(length, kLongestSafetensorsHeader)) {
    fail(ErrorCode::kBadFile,
         "{} is not a safetensors file: its header of {} bytes is larger than the limit of {}", path.string(),
         length, format_bytes(kLongestSafetensorsHeader));
  }
  if (length > file.size() - 8) fail_truncated(path, file.size(), length + 8, remedy);
  return file.substr(8, length);
}

bool read_sizes(simdjson::simdjson_result<simdjson::dom::element> element, Shape& sizes) {
  simdjson::dom::array array;
  if (element.get(array) != simdjson::SUCCESS) return false;
  for (const simdjson::dom::element item : array) {
    int64_t size = 0;
    if (item.get(size) != simdjson::SUCCESS || size < 0 || size > kLargestOffset) return false;
    sizes.push_back(size);
  }
  return true;
}

Entry read_entry(std::string_view name, simdjson::dom::element fields, const Path& path) {
  if (name.size() > kLongestTensorName) {
    fail(ErrorCode::kUnsupported, "{}: the name of tensor {} is longer than the limit of {} bytes",
         path.string(), quote(name), kLongestTensorName);
  }
  if (simdjson::dom::array sizes;
      fields["shape"].get(sizes) == simdjson::SUCCESS && sizes.size() > kHighestRank) {
    fail(ErrorCode::kUnsupported, "{}: tensor {} has more than {} dimensions", path.string(), quote(name),
         kHighestRank);
  }
  std::string_view type_name;
  Shape shape;
  Shape offsets;
  if (fields["dtype"].get(type_name) != simdjson::SUCCESS || !read_sizes(fields["shape"], shape) ||
      !read_sizes(fields["data_offsets"], offsets) || offsets.size() != 2) {
    fail(ErrorCode::kBadFile, "{}: tensor {} lacks a valid dtype, shape or data_offsets", path.string(),
         quote(name));
  }
  const std::optional<DType> dtype = find_dtype(type_name);
  if (!dtype) {
    fail(ErrorCode::kUnsupported, "{}: tensor {} has the unknown type {}", path.string(), quote(name),
         quote(type_name));
  }
  int64_t bits = dtype_bits(*dtype);
  bool overflow = false;
  for (const int64_t size : shape) overflow |= __builtin_mul_overflow(bits, size, &bits);
  if (overflow || bits != (offsets[1] - offsets[0]) * 8) {
    fail(ErrorCode::kBadFile, "{}: tensor {} is {} {}, which does not match its {} bytes", path.string(),
         quote(name), type_name, format_shape(shape), offsets[1] - offsets[0]);
  }
  return {{std::string(name), *dtype, std::move(shape), {}}, offsets[0], offsets[1]};
}

simdjson::dom::object parse_object(simdjson::dom::parser& parser, std::string_view text, const Path& path) {
  simdjson::dom::object object;
  const simdjson::error_code error = parser.parse(text.data(), text.size()).get(object);
  if (error == simdjson::MEMALLOC) {
    fail(ErrorCode::kOutOfMemory, "{}: out of memory for its {} of JSON", path.string(),
         format_bytes(std::ssize(text)));
  }
  if (error != simdjson::SUCCESS) {
    fail(ErrorCode::kBadFile, "{} holds damaged JSON: {}", path.string(), simdjson::error_message(error));
  }
  return object;
}

}  // namespace

std::vector<Tensor> read_safetensors(std::span<const std::byte> file, const Path& path,
                                     std::string_view remedy) {
  const std::string_view header =
      header_of({reinterpret_cast<const char*>(file.data()), file.size()}, path, remedy);
  simdjson::dom::parser parser;
  const simdjson::dom::object listed = parse_object(parser, header, path);
  check_tensor_count(listed.size() - (listed["__metadata__"].error() == simdjson::SUCCESS ? 1 : 0), path);
  std::vector<Entry> entries;
  for (const auto [name, fields] : listed) {
    if (name != "__metadata__") entries.push_back(read_entry(name, fields, path));
  }
  std::ranges::sort(entries, {}, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });

  int64_t end = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != end) {
      fail(ErrorCode::kBadFile, "{}: tensor {} {} the one before it", path.string(), quote(entry.tensor.name),
           entry.begin < end ? "overlaps" : "leaves a gap after");
    }
    end = entry.end;
  }
  const uint64_t needed = 8 + header.size() + end;
  if (needed > file.size()) fail_truncated(path, file.size(), needed, remedy);
  if (needed < file.size()) {
    fail(ErrorCode::kBadFile, "{} has {} bytes but its header accounts for {}; {}", path.string(),
         file.size(), needed, remedy);
  }

  std::vector<Tensor> tensors;
  tensors.reserve(entries.size());
  for (Entry& entry : entries) {
    entry.tensor.bytes = file.subspan(8 + header.size() + entry.begin, entry.end - entry.begin);
    tensors.push_back(std::move(entry.tensor));
  }
  return tensors;
}

std::map<std::string, std::vector<std::string>> read_shard_index(const Path& path) {
  simdjson::dom::parser parser;
  simdjson::dom::object weight_map;
  const std::string text = read_text_file(path, kLargestShardIndex);
  if (parse_object(parser, text, path)["weight_map"].get(weight_map) != simdjson::SUCCESS) {
    fail(ErrorCode::kBadFile, "{} has no weight_map", path.string());
  }
  check_tensor_count(weight_map.size(), path);
  std::map<std::string, std::vector<std::string>> shards;
  for (const auto [tensor, value] : weight_map) {
    std::string_view file;
    if (value.get(file) != simdjson::SUCCESS || file.empty() || file.starts_with('/') ||
        file.find('\0') != std::string_view::npos || std::ranges::count(Path(file), Path("..")) > 0) {
      fail(ErrorCode::kBadFile, "{} puts tensor {} in {}, which is not a file in the model's folder",
           path.string(), quote(tensor), quote(file));
    }
    shards[std::string(file)].emplace_back(tensor);
    if (shards.size() > kMostShards)
      fail(ErrorCode::kUnsupported, "{} names more than {} shards", path.string(), kMostShards);
  }
  return shards;
}

}  // namespace telquel
