#include "formats/gguf.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/input_limits.h"
#include "base/numbers.h"
#include "formats/tensor_count.h"
#include "tensor/blocks.h"

namespace telquel {
namespace gguf {
namespace {

enum ValueType : uint32_t {
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kF32,
  kBool,
  kString,
  kArray,
  kU64,
  kI64,
  kF64,
};

constexpr uint64_t kLongestName = 4096;
constexpr uint32_t kMostAxes = 4;
constexpr int kDeepestArray = 8;
constexpr uint64_t kMostElements = uint64_t{1} << 48;

// The names of ggml's tensor types, by their number. The gaps are types that have been withdrawn.
constexpr auto kTypeNames = std::to_array<std::string_view>({
    "F32",     "F16",   "Q4_0",   "Q4_1",  "",         "",         "Q5_0",     "Q5_1",    "Q8_0",
    "Q8_1",    "Q2_K",  "Q3_K",   "Q4_K",  "Q5_K",     "Q6_K",     "Q8_K",     "IQ2_XXS", "IQ2_XS",
    "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S", "IQ2_S",    "IQ4_XS",   "I8",       "I16",     "I32",
    "I64",     "F64",   "IQ1_M",  "BF16",  "Q4_0_4_4", "Q4_0_4_8", "Q4_0_8_8", "TQ1_0",   "TQ2_0",
    "",        "",      "",       "MXFP4", "NVFP4",    "Q1_0",     "Q2_0",     "F8_E4M3",
});

// Reads a header from its start to its end, and throws instead of reading past the end of the file.
class Reader {
 public:
  Reader(std::span<const std::byte> bytes, std::string origin) : bytes_(bytes), origin_(std::move(origin)) {}

  const std::string& origin() const { return origin_; }
  size_t position() const { return position_; }
  bool has_run_out() const { return has_run_out_; }

  std::span<const std::byte> take(uint64_t count) {
    if (count > kLongestGgufHeader - position_) {
      fail(ErrorCode::kBadFile, "{}: its header is damaged, or longer than the limit of {}", origin_,
           format_bytes(kLongestGgufHeader));
    }
    if (count > bytes_.size() - position_) {
      has_run_out_ = true;
      fail(ErrorCode::kBadFile,
           "{} is truncated: it ends within its header, after {} bytes; download it again", origin_,
           bytes_.size());
    }
    return bytes_.subspan(std::exchange(position_, position_ + count), count);
  }

  template <class Number>
  Number number() {
    return load_unaligned<Number>(take(sizeof(Number)).data());
  }

  std::string_view string() {
    const std::span<const std::byte> text = take(number<uint64_t>());
    return {reinterpret_cast<const char*>(text.data()), text.size()};
  }

  std::string name() {
    const std::string_view text = string();
    if (text.size() > kLongestName) {
      fail(ErrorCode::kUnsupported, "{}: the name {} is longer than the limit of {} bytes", origin_,
           quote(text), kLongestName);
    }
    return std::string(text);
  }

  // Returns nothing, and reads nothing, if `type` is not an integer type.
  std::optional<int64_t> integer(uint32_t type) {
    switch (type) {
      case kU8:
        return number<uint8_t>();
      case kI8:
        return number<int8_t>();
      case kU16:
        return number<uint16_t>();
      case kI16:
        return number<int16_t>();
      case kU32:
        return number<uint32_t>();
      case kI32:
        return number<int32_t>();
      case kU64:
      case kI64:
        return number<int64_t>();
      default:
        return std::nullopt;
    }
  }

  Json scalar(uint32_t type) {
    const auto shortest = [](auto value) {
      return std::isfinite(value) ? Json::number(fmt::format("{}", value)) : Json(fmt::format("{}", value));
    };
    if (type == kString) return string();
    if (type == kBool) return number<uint8_t>() != 0;
    if (type == kU64) return number<uint64_t>();
    if (type == kF32) return shortest(number<float>());
    if (type == kF64) return shortest(number<double>());
    if (const std::optional<int64_t> value = integer(type)) return *value;
    fail(ErrorCode::kBadFile, "{}: its metadata has a value of the unknown type {}", origin_, type);
  }

  // Steps over an array. If it is short enough, its items are also copied to `copy`.
  GgufArray array(std::string_view key, Json& copy, int depth = 1) {
    const auto type = number<uint32_t>();
    const auto count = number<uint64_t>();
    if (count > kLongestGgufArray || depth > kDeepestArray) {
      fail(ErrorCode::kUnsupported, "{}: {} is an array of more than {} items, or more than {} levels",
           origin_, quote(key), kLongestGgufArray, kDeepestArray);
    }
    const size_t start = position_;
    const bool copies = count <= GgufFile::kLongestCopiedArray;
    copied_ += copies ? static_cast<int64_t>(count) : 0;
    if (copied_ > kMostJsonValues)
      fail(ErrorCode::kUnsupported, "{}: its metadata has more than {} values", origin_, kMostJsonValues);
    if (copies) copy = Json::array();
    for (uint64_t i = 0; i < count; ++i) {
      if (!copies && type != kArray) {
        skip_scalar(type);
        continue;
      }
      Json item = type == kArray ? Json() : scalar(type);
      if (type == kArray) array(key, item, depth + 1);
      if (copies) copy.push(std::move(item));
    }
    return {{}, type, static_cast<int64_t>(count), bytes_.subspan(start, position_ - start)};
  }

 private:
  void skip_scalar(uint32_t type) {
    if (type == kString) {
      string();
    } else if (type == kF32) {
      number<float>();
    } else if (!integer(type)) {
      scalar(type);
    }
  }

  std::span<const std::byte> bytes_;
  std::string origin_;
  size_t position_ = 0;
  int64_t copied_ = 0;
  bool has_run_out_ = false;
};

void check_version(uint32_t version, const Path& path) {
  if (version == 2 || version == 3) return;
  if (version != 0 && version % 0x1000000 == 0)
    fail(ErrorCode::kUnsupported, "{} is a big-endian GGUF file; use a little-endian one", path.string());
  fail(ErrorCode::kUnsupported, "{} has GGUF version {}, and only versions 2 and 3 are supported",
       path.string(), version);
}

void read_metadata(Reader& reader, uint64_t keys, GgufFile& file) {
  if (keys > kMostGgufKeys)
    fail(ErrorCode::kUnsupported, "{} has more than {} metadata keys", reader.origin(), kMostGgufKeys);
  file.metadata = Json::object();
  for (uint64_t i = 0; i < keys; ++i) {
    const std::string key = reader.name();
    if (file.metadata.contains(key))
      fail(ErrorCode::kBadFile, "{}: the key {} is stored twice", reader.origin(), quote(key));
    Json& value = file.metadata.slot(key);
    if (const auto type = reader.number<uint32_t>(); type != kArray) {
      value = reader.scalar(type);
    } else {
      GgufArray& array = file.arrays[key] = reader.array(key, value);
      array.where = fmt::format("{}: {}", reader.origin(), quote(key));
    }
  }
}

DType tensor_type(uint32_t number, std::string_view tensor, const std::string& origin) {
  const std::string_view name = number < kTypeNames.size() ? kTypeNames[number] : "";
  if (const auto block = std::ranges::find(kBlockTypes, name, dtype_name); block != kBlockTypes.end())
    return *block;
  if (const std::optional<DType> plain = find_dtype(name)) return *plain;
  fail(ErrorCode::kUnsupported,
       "{}: tensor {} has {}, which is not supported; use another quantisation, such as Q4_K_M", origin,
       quote(tensor),
       name.empty() ? fmt::format("the unknown type {}", number) : fmt::format("type {}", name));
}

// Where a tensor's bytes are, counted from the start of the data.
struct Extent {
  uint64_t offset;
  uint64_t bytes;
  size_t tensor;
};

Extent read_tensor_entry(Reader& reader, std::vector<Tensor>& tensors) {
  Tensor& tensor = tensors.emplace_back(Tensor{reader.name()});
  const auto refuse = [&](std::string_view problem) {
    fail(ErrorCode::kBadFile, "{}: tensor {} {}", reader.origin(), quote(tensor.name), problem);
  };
  const auto axes = reader.number<uint32_t>();
  if (axes > kMostAxes) refuse(fmt::format("has {} axes, but GGUF allows {}", axes, kMostAxes));
  uint64_t elements = 1;
  for (uint32_t axis = 0; axis < axes; ++axis) {
    const auto size = reader.number<uint64_t>();
    if (size > kMostElements / std::max<uint64_t>(elements, 1)) refuse("has an impossibly large shape");
    elements *= size;
    tensor.shape.insert(tensor.shape.begin(), static_cast<int64_t>(size));
  }
  tensor.dtype = tensor_type(reader.number<uint32_t>(), tensor.name, reader.origin());
  if (is_block_type(tensor.dtype) &&
      (axes == 0 || tensor.shape.back() % block_layout(tensor.dtype).cols != 0)) {
    refuse(fmt::format("has shape {}, whose rows are not whole blocks of {}", format_shape(tensor.shape),
                       dtype_name(tensor.dtype)));
  }
  const auto offset = reader.number<uint64_t>();
  if (offset > 8 * kMostElements) refuse("has an impossibly large offset");
  return {offset, static_cast<uint64_t>(bytes_of(tensor.dtype, static_cast<int64_t>(elements))),
          tensors.size() - 1};
}

uint64_t alignment_of(const Json& metadata, const Path& path) {
  if (!metadata.contains("general.alignment")) return 32;
  const uint32_t alignment = metadata["general.alignment"].as<uint32_t>().value_or(0);
  if (!std::has_single_bit(alignment))
    fail(ErrorCode::kBadFile, "{}: general.alignment is not a power of two", path.string());
  return alignment;
}

template <class Item, class Read>
std::vector<Item> read_items(const GgufArray& array, bool has_the_type, std::string_view expected,
                             const Read& read) {
  if (!has_the_type && array.count > 0)
    fail(ErrorCode::kBadFile, "{} is not an array of {}", array.where, expected);
  Reader reader(array.items, array.where);
  std::vector<Item> items(array.count);
  for (Item& item : items) item = read(reader);
  return items;
}

}  // namespace
}  // namespace gguf

std::vector<std::string_view> GgufArray::strings() const {
  return gguf::read_items<std::string_view>(*this, item_type == gguf::kString, "strings",
                                            [](gguf::Reader& reader) { return reader.string(); });
}

std::vector<int64_t> GgufArray::integers() const {
  const bool has_integers = item_type <= gguf::kI32 || item_type == gguf::kU64 || item_type == gguf::kI64;
  return gguf::read_items<int64_t>(*this, has_integers, "integers", [&](gguf::Reader& reader) {
    return reader.integer(item_type).value_or(0);
  });
}

std::vector<float> GgufArray::floats() const {
  return gguf::read_items<float>(*this, item_type == gguf::kF32, "floats",
                                 [](gguf::Reader& reader) { return reader.number<float>(); });
}

bool looks_like_gguf(std::span<const std::byte> file) {
  return std::string_view(reinterpret_cast<const char*>(file.data()), file.size()).starts_with("GGUF");
}

bool ends_within_gguf_header(std::span<const std::byte> start) {
  if (!looks_like_gguf(start)) return false;
  gguf::Reader reader(start, "");
  try {
    reader.take(4);
    gguf::check_version(reader.number<uint32_t>(), {});
    const auto tensor_count = reader.number<uint64_t>();
    check_tensor_count(tensor_count, {});
    GgufFile file;
    gguf::read_metadata(reader, reader.number<uint64_t>(), file);
    while (file.tensors.size() < tensor_count) gguf::read_tensor_entry(reader, file.tensors);
  } catch (const Error&) {
    return reader.has_run_out();
  }
  return false;
}

GgufFile read_gguf(std::span<const std::byte> file, const Path& path) {
  if (!looks_like_gguf(file)) fail(ErrorCode::kBadFile, "{} is not a GGUF file", path.string());
  gguf::Reader reader(file, path.string());
  reader.take(4);
  gguf::check_version(reader.number<uint32_t>(), path);
  const auto tensor_count = reader.number<uint64_t>();
  check_tensor_count(tensor_count, path);
  GgufFile result;
  gguf::read_metadata(reader, reader.number<uint64_t>(), result);

  std::vector<gguf::Extent> extents;
  while (extents.size() < tensor_count) extents.push_back(gguf::read_tensor_entry(reader, result.tensors));
  std::ranges::sort(extents, {}, [](const gguf::Extent& each) { return std::pair(each.offset, each.bytes); });
  const uint64_t alignment = gguf::alignment_of(result.metadata, path);
  const uint64_t start = (reader.position() + alignment - 1) / alignment * alignment;
  uint64_t end = 0;
  for (const gguf::Extent& extent : extents) {
    if (extent.offset < end) {
      fail(ErrorCode::kBadFile, "{}: tensor {} overlaps another", path.string(),
           quote(result.tensors[extent.tensor].name));
    }
    end = extent.offset + extent.bytes;
  }
  if (!extents.empty() && start + end > file.size()) {
    fail(ErrorCode::kBadFile, "{} is truncated: it has {} bytes but its header needs {}; download it again",
         path.string(), file.size(), start + end);
  }
  for (const gguf::Extent& extent : extents)
    result.tensors[extent.tensor].bytes = file.subspan(start + extent.offset, extent.bytes);
  return result;
}

}  // namespace telquel
