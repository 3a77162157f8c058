#include "formats/torch/torch_file.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <tuple>

#include "base/error.h"
#include "base/git_lfs.h"
#include "base/input_limits.h"
#include "base/json/json.h"
#include "base/utf8.h"
#include "formats/tensor_count.h"
#include "formats/torch/view.h"

namespace telquel {
namespace torch {
namespace {

using Bytes = std::span<const std::byte>;
using Kind = Pickle::Kind;
using Value = Pickle::Value;

// The keys under which training scripts save a state dict and a config, in order of preference.
constexpr std::array kWeightKeys = {"model",   "state_dict", "model_state_dict", "model_state", "module",
                                    "weights", "net",        "network",          "params",      "state"};
constexpr std::array kConfigKeys = {"model_args", "model_config", "config", "hyper_parameters"};

constexpr int kDeepestWeights = 3;
constexpr size_t kLongestName = 512;

// Returns the entries of a dict whose keys are strings of a plausible length for a tensor name. If a key is
// repeated, its last value wins, as in Python.
std::map<std::string_view, Value> named_items(Value dict) {
  std::map<std::string_view, Value> items;
  for (size_t i = 0; dict.kind() == Kind::kDict && i < dict.size() && items.size() <= kMostTensors; i += 2) {
    const std::string_view name = dict[i].text().value_or("");
    if (!name.empty() && name.size() <= kLongestName) items.insert_or_assign(name, dict[i + 1]);
  }
  return items;
}

size_t count_tensors(Value dict) {
  size_t count = 0;
  for (size_t i = 0; dict.kind() == Kind::kDict && i < dict.size(); i += 2)
    count += dict[i].text() && is_tensor(dict[i + 1]) ? 1 : 0;
  return count;
}

std::optional<Value> find_by_usual_keys(Value dict, int depth) {
  for (const char* key : kWeightKeys) {
    const Value inner = dict.find(key);
    if (inner.kind() != Kind::kDict) continue;
    if (const auto deeper = depth > 1 ? find_by_usual_keys(inner, depth - 1) : std::nullopt) return deeper;
    if (count_tensors(inner) > 0) return inner;
  }
  return std::nullopt;
}

[[noreturn]] void fail_without_weights(const Archive& archive) {
  const Value root = archive.root();
  const Value object = root.kind() == Kind::kDict ? root.find("model") : root;
  if (object.kind() == Kind::kCall && !is_tensor(object)) {
    fail(
        ErrorCode::kUnsupported,
        "{} holds a whole object of {}, which only its own code can rebuild; save model.state_dict() instead",
        archive.origin(), object.describe());
  }
  fail(ErrorCode::kBadFile,
       "{} holds no dict of named tensors; save model.state_dict(), alone or under 'model'",
       archive.origin());
}

// Finds the state dict. It tries kWeightKeys first, and otherwise takes the dict with the most tensors. The
// other dicts in a checkpoint typically hold only a few, such as a loss or a random generator's state.
Value find_state_dict(const Archive& archive) {
  const Value root = archive.root();
  if (const auto usual = find_by_usual_keys(root, kDeepestWeights)) return *usual;
  if (const Value model = root.find("model"); model.kind() == Kind::kCall) fail_without_weights(archive);
  Value best = root;
  size_t most = count_tensors(root);
  std::vector<std::string> rivals;
  std::set<uint32_t> seen;
  for (const auto& [key, value] : named_items(root)) {
    const size_t count = seen.insert(value.identity()).second ? count_tensors(value) : 0;
    if (count == 0 || count < most) continue;
    if (count > most) rivals.clear();
    rivals.push_back(quote(key));
    best = value;
    most = count;
  }
  if (most == 0) fail_without_weights(archive);
  if (rivals.size() > 1) {
    fail(ErrorCode::kUnsupported, "{} holds weights under both {} and {}; save the right ones under 'model'",
         archive.origin(), rivals[0], rivals[1]);
  }
  return best;
}

// Converts plain data to JSON, and anything else to an empty string. Values may be shared or cyclic, so all
// calls to write() draw on one budget for the size of the output.
class JsonWriter {
 public:
  std::string write(Value value, int depth = 0) {
    const std::string_view text = value.text().value_or("");
    room_ -= 1 + std::ssize(text);
    if (room_ < 0 || depth > kDeepest) return "";
    if (const auto flag = value.flag()) return *flag ? "true" : "false";
    if (const auto integer = value.integer()) return std::to_string(*integer);
    if (const auto number = value.number())
      return std::isfinite(*number) ? fmt::format("{}", *number) : "null";
    if (value.kind() == Kind::kNone) return "null";
    if (value.kind() == Kind::kText) return write_text(text);
    return value.kind() == Kind::kList || value.kind() == Kind::kDict ? write_items(value, depth) : "";
  }

 private:
  static constexpr int kDeepest = 8;

  static std::string write_text(std::string_view text) {
    return find_invalid_utf8(text) == std::string_view::npos ? Json(text).dump() : "";
  }

  std::string write_items(Value container, int depth) {
    const bool is_dict = container.kind() == Kind::kDict;
    std::string json = is_dict ? "{" : "[";
    for (size_t i = 0; i < container.size(); ++i) {
      const std::string item = write(container[i], depth + 1);
      if (item.empty()) return "";
      if (i > 0) json += is_dict && i % 2 == 1 ? ':' : ',';
      json += is_dict && i % 2 == 0 && !container[i].text() ? write_text(item) : item;
    }
    return json + (is_dict ? '}' : ']');
  }

  int64_t room_ = int64_t{1} << 20;
};

void read_settings(Value root, TorchFile& file) {
  const auto first_of_kind = [&](Kind kind) {
    return std::ranges::find_if(kConfigKeys,
                                [&](const char* name) { return root.find(name).kind() == kind; });
  };
  const auto* key = first_of_kind(Kind::kDict);
  if (key == kConfigKeys.end()) {
    if (const auto* object = first_of_kind(Kind::kCall); object != kConfigKeys.end())
      file.settings.emplace_back(*object, "");
    return;
  }
  JsonWriter writer;
  const auto add = [&](std::string_view name, Value value) {
    file.settings.emplace_back(name, writer.write(value));
  };
  for (const auto& [name, value] : named_items(root.find(*key))) add(name, value);
  const Value arguments = root.find("model_args");
  file.is_nanogpt =
      std::ranges::all_of(std::array{"n_layer", "n_head", "n_embd", "block_size"},
                          [&](const char* name) { return arguments.find(name).integer().has_value(); });
  if (file.is_nanogpt) add("dataset", root.find("config").find("dataset"));
}

// Owns the archive, and returns tensors' data in row-major order. A strided view is copied on first use, and
// identical views share the copy.
class Copier {
 public:
  Copier(Bytes file, std::string origin) : archive_(file, std::move(origin)) {}

  Archive& archive() { return archive_; }

  Bytes fetch(const View& view, std::string_view name) {
    const Bytes storage = archive_.contents(view.storage);
    if (view.is_row_major()) return storage.subspan(view.offset * view.element_bytes(), view.bytes);
    Bytes& made = copies_[{view.storage.key, view.dtype, view.offset, view.shape, view.strides}];
    if (made.empty()) {
      const std::span<std::byte> copy = archive_.allocate(view.bytes, "tensor " + quote(name));
      view.copy_row_major(storage, copy);
      made = copy;
    }
    return made;
  }

 private:
  Archive archive_;
  std::map<std::tuple<std::string_view, DType, int64_t, Shape, Shape>, Bytes> copies_;
};

TorchFile::Weight read_weight(const std::shared_ptr<Copier>& copier, std::string_view name, Value call) {
  Archive& archive = copier->archive();
  std::variant<View, std::string> read = read_view(archive, call, name);
  if (const auto* reason = std::get_if<std::string>(&read)) {
    const auto refuse = [copier, name, reason = *reason]() -> Bytes {
      fail(ErrorCode::kUnsupported, "{}: tensor {} {}", copier->archive().origin(), quote(name), reason);
    };
    return {{std::string(name), DType::kU8}, refuse, true};
  }
  const View& view = std::get<View>(read);
  TorchFile::Weight weight{{std::string(name), view.dtype, view.shape}};
  if (archive.locate(view.storage) && view.is_row_major()) {
    weight.tensor.bytes = copier->fetch(view, name);
  } else {
    weight.fetch = [copier, view, name] { return copier->fetch(view, name); };
  }
  return weight;
}

}  // namespace
}  // namespace torch

bool looks_like_torch(std::span<const std::byte> file, const Path& path) {
  if (torch::Archive::recognises(file)) return true;
  const std::string_view start(reinterpret_cast<const char*>(file.data()), file.size());
  const bool is_other_kind =
      is_lfs_pointer(start) || start.starts_with("GGUF") || (start.size() > 8 && start[8] == '{');
  const Path ending = path.extension();
  return !is_other_kind && (ending == ".pt" || ending == ".pth" || ending == ".ckpt" ||
                            (ending == ".bin" && path.filename().string().starts_with("pytorch_model")));
}

TorchFile read_torch_file(std::span<const std::byte> file, const Path& path) {
  const auto copier = std::make_shared<torch::Copier>(file, path.string());
  const auto items = torch::named_items(torch::find_state_dict(copier->archive()));
  check_tensor_count(items.size(), path);
  TorchFile result;
  for (const auto& [name, value] : items) {
    if (value.kind() == Pickle::Kind::kCall)
      result.weights.push_back(torch::read_weight(copier, name, value));
  }
  torch::read_settings(copier->archive().root(), result);
  return result;
}

}  // namespace telquel
