#include "verify/trace.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "base/numbers.h"
#include "base/parse.h"
#include "checkpoint/config.h"
#include "formats/safetensors.h"
#include "verify/oracle.h"

namespace telquel::verify {
namespace {

enum class Numbers { kReal, kWhole };

// Integer tensors are read as floats, which represent every integer below this limit exactly.
constexpr float kLargestWhole = 1 << 24;

// The tensors of a trace file. Taking one removes it, so that unexpected tensors can be reported at the end.
class Tensors {
 public:
  Tensors(std::span<const std::byte> file, const std::string& origin) : origin_(origin) {
    for (Tensor& tensor : read_safetensors(file, origin, "record or copy it again"))
      left_.emplace(tensor.name, tensor);
  }

  std::optional<std::vector<int32_t>> take_list(const std::string& name) {
    const auto found = left_.find(name);
    if (found == left_.end()) return std::nullopt;
    const Shape shape = found->second.shape;
    if (shape.size() != 1)
      reject(name, fmt::format("has shape {}, but must have one axis", format_shape(shape)));
    const Grid grid = *take(name, Numbers::kWhole, shape[0]);
    std::vector<int32_t> list;
    for (int64_t i = 0; i < shape[0]; ++i) {
      const float number = grid.plane.at(i, 0);
      if (number < 0 || number >= kLargestWhole)
        reject(name, fmt::format("holds {}, which is out of range", number));
      list.push_back(static_cast<int32_t>(number));
    }
    return list;
  }

  std::optional<Grid> take(const std::string& name, Numbers numbers, int64_t rows) {
    const auto entry = left_.extract(name);
    if (entry.empty()) return std::nullopt;
    const Tensor& tensor = entry.mapped();
    const DType type = tensor.dtype;
    if (numbers == Numbers::kWhole ? type != DType::kI32 && type != DType::kI64
                                   : type != DType::kF32 && type != DType::kF16 && type != DType::kBf16) {
      reject(name, fmt::format("is {}, but must be {}", dtype_name(type),
                               numbers == Numbers::kWhole ? "I32 or I64" : "F32, F16 or BF16"));
    }
    if (tensor.bytes.empty()) reject(name, "is empty");
    if (tensor.shape.empty() || tensor.shape[0] != rows) {
      reject(name, fmt::format("has shape {}, but must have a row for each of its {} positions",
                               format_shape(tensor.shape), rows));
    }
    const int64_t width = std::ssize(tensor.bytes) * 8 / dtype_bits(type) / rows;
    return Grid{Plane::of(tensor, width), width};
  }

  void expect_none_left() const {
    if (!left_.empty()) reject(left_.begin()->first, "belongs to none of the taps that the metadata lists");
  }

  [[noreturn]] void reject(std::string_view name, std::string_view fault) const {
    fail(ErrorCode::kBadFile, "{}: tensor {} {}", origin_, quote(name), fault);
  }

 private:
  std::string origin_;
  std::map<std::string, Tensor> left_;
};

std::optional<TracedTap> take_tap(Tensors& tensors, const std::string& name, int64_t tokens) {
  TracedTap tap{.name = name};
  if (auto positions = tensors.take_list(name + ":positions")) {
    tap.positions = std::move(*positions);
    if (tap.positions.back() >= tokens ||
        std::ranges::adjacent_find(tap.positions, std::greater_equal()) != tap.positions.end())
      tensors.reject(name + ":positions", fmt::format("must ascend, and stay below {}", tokens));
  } else {
    tap.positions.resize(tokens);
    std::iota(tap.positions.begin(), tap.positions.end(), 0);
  }
  const int64_t rows = std::ssize(tap.positions);
  tap.values = tensors.take(name, Numbers::kReal, rows);
  if (name != kLogits) tap.picks = tensors.take(name + ":picks", Numbers::kWhole, rows);
  if (tap.picks) tap.margins = tensors.take(name + ":margins", Numbers::kReal, rows);
  if (tap.margins && tap.margins->width != 1)
    tensors.reject(name + ":margins", "must have one number in a row");
  if (tap.picks && tap.values && tap.values->width != tap.picks->width)
    tensors.reject(name, "must have a weight for each pick");
  return tap.values || tap.picks ? std::optional(std::move(tap)) : std::nullopt;
}

// Returns the trace's metadata. read_safetensors() must already have validated the header.
Config metadata_of(std::span<const std::byte> file, const std::string& name) {
  const std::string_view header(reinterpret_cast<const char*>(file.data()) + 8,
                                load_unaligned<uint64_t>(file.data()));
  const Config metadata = Config(parse_json_file(header, name), name).child("__metadata__");
  if (metadata.text("format", "") != kTraceFormat) {
    fail(ErrorCode::kBadFile,
         "{} holds tensors but is not a trace: its metadata does not say \"format\": \"{}\"", name,
         kTraceFormat);
  }
  if (metadata.text("version") != kTraceVersion) {
    fail(ErrorCode::kUnsupported, "{} is a trace of version {}, and this telquel reads version {}", name,
         quote(metadata.text("version")), kTraceVersion);
  }
  return metadata;
}

// Safetensors metadata holds only strings, so numbers, flags and lists are stored in it as JSON text.
Config unwrap(const Config& metadata, const std::string& name) {
  Json values = Json::object();
  for (const char* key : {"taps", "prompt_tokens", "add_special_tokens"}) {
    if (metadata.has(key)) values.set(key, parse_json_file(metadata.text(key), metadata.where(key)));
  }
  return {std::move(values), name};
}

// A safetensors file starts with a 64-bit length whose upper four bytes are zero, which JSON text never has.
bool is_safetensors(std::span<const std::byte> file, const Path& path) {
  return path.extension() == ".safetensors" || (file.size() >= 8 && load_unaligned<uint32_t>(&file[4]) == 0);
}

}  // namespace

std::vector<float> Grid::row(int64_t index) const {
  std::vector<float> numbers(width);
  if (plane.dtype == DType::kF32) {
    std::memcpy(numbers.data(), plane.data + 4 * index * width, 4 * width);
  } else {
    for (int64_t column = 0; column < width; ++column) numbers[column] = plane.at(index, column);
  }
  return numbers;
}

std::optional<int64_t> TracedTap::row_at(int64_t position) const {
  const auto found = std::ranges::lower_bound(positions, position);
  if (found == positions.end() || *found != position) return std::nullopt;
  return found - positions.begin();
}

double TracedTap::least_length() const {
  constexpr double kShare = 0.25;
  constexpr int64_t kMostSampled = 32;
  double total = 0;
  int count = 0;
  const int64_t rows = values ? std::ssize(positions) : 0;
  for (int64_t row = rows - 1; row >= 0; row -= ceil_div(rows, kMostSampled)) {
    double squares = 0;
    for (const float value : values->row(row)) squares += double{value} * value;
    total += std::isfinite(squares) ? std::sqrt(squares) : 0;
    ++count;
  }
  return kShare * total / std::max(count, 1);
}

int32_t layer_of(std::string_view name) {
  for (const std::string_view part : split(name, ".")) {
    if (const int32_t layer = parse_number<int32_t>(part).value_or(-1); layer >= 0) return layer;
  }
  return -1;
}

const TracedTap* Trace::find(std::string_view tap) const {
  const auto found = std::ranges::find(taps, tap, &TracedTap::name);
  return found != taps.end() ? &*found : nullptr;
}

std::optional<Distribution> Trace::prediction(int64_t position) const {
  if (const auto listed = rankings.find(position); listed != rankings.end())
    return Distribution(listed->second);
  const std::optional<int64_t> row = logits ? logits->row_at(position) : std::nullopt;
  if (!row) return std::nullopt;
  return Distribution(logits->values->row(*row));
}

Trace parse_trace(Mapping bytes, const std::string& name) {
  const std::span<const std::byte> file(bytes.data(), bytes.size());
  Tensors tensors(file, name);
  const Config metadata = metadata_of(file, name);
  const Config values = unwrap(metadata, name);
  Trace trace{.name = name,
              .producer = metadata.text("producer", ""),
              .model = metadata.text("model", ""),
              .block_types = metadata.text("block_types", ""),
              .arithmetic = find_arithmetic(metadata.text("precision")),
              .bytes = std::move(bytes)};
  if (!trace.arithmetic) metadata.reject("precision", fmt::format("one of {}", kArithmeticNames));

  Sequence& sequence = trace.sequence;
  sequence.ids = tensors.take_list("ids").value_or(std::vector<TokenId>());
  const int64_t tokens = std::ssize(sequence.ids);
  if (tokens == 0) tensors.reject("ids", "is missing");
  sequence.prompt_tokens = values.size("prompt_tokens", tokens);
  if (sequence.prompt_tokens > tokens) values.reject("prompt_tokens", fmt::format("at most {}", tokens));
  if (metadata.has("text")) sequence.text = metadata.text("text");
  sequence.add_special_tokens = values.flag("add_special_tokens", true);

  trace.logits = take_tap(tensors, std::string(kLogits), tokens);
  for (const std::string& listed : values.texts("taps")) {
    std::optional<TracedTap> tap = take_tap(tensors, listed, tokens);
    if (!tap) tensors.reject(listed, "is listed among the taps, but is missing, reserved or listed twice");
    trace.taps.push_back(std::move(*tap));
  }
  tensors.expect_none_left();
  return trace;
}

Trace open_trace(const Path& path) {
  if (is_folder(path))
    fail(ErrorCode::kBadFile, "{} is a folder, not a trace or an oracle file", path.string());
  if (!is_file(path)) return read_oracle(path);  // a pipe cannot be mapped, so it must be an oracle file
  Mapping bytes = Mapping::of_file(path);
  if (!is_safetensors({bytes.data(), static_cast<size_t>(bytes.size())}, path)) return read_oracle(path);
  return parse_trace(std::move(bytes), path.string());
}

}  // namespace telquel::verify
