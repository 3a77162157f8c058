#include "models/described/model.h"

#include <map>

#include "base/glob.h"
#include "models/described/blocks.h"
#include "models/described/tensor_names.h"
#include "models/described/weights.h"

namespace telquel::described {
namespace {

constexpr int64_t kVersion = 1;
constexpr int64_t kMostLayers = 4096;
constexpr size_t kMostIgnoreBytes = 4096;  // each tensor is matched against all "ignore" patterns

void check(const Entry& root) {
  const int64_t version = root.size("version");
  if (version > kVersion) {
    fail(ErrorCode::kUnsupported, "{} is {}, and this telquel reads up to {}; upgrade it",
         root.where("version"), version, kVersion);
  }
  root.expect_keys("version context embedding layers head", "$schema defaults ignore before after");
  root.child("embedding").expect_keys("name", "vocabulary width");
  root.child("layers").expect_keys("count blocks", "name");
  root.child("head").expect_keys("", "name tied scale");
  check_blocks(root.list("before"));
  check_blocks(root.child("layers").list("blocks"));
  check_blocks(root.list("after"));
}

Matrix take_embedding(const Graph& g, const Entry& entry) {
  const auto size = [&](std::string_view key, int axis) {
    const std::optional<int64_t> given = entry.size_if_given(key);
    return given ? *given : matrix_shape(g, entry, "name")[axis];
  };
  const Graph module = g.scope(entry.text("name"));
  if (!has_matrix(g.checkpoint(), module.path(""))) find_tensor(module, entry, "name", "weight");
  return entry.blame("name", [&] { return module.matrix("", size("vocabulary", 0), size("width", 1)); });
}

Value apply_layers(const Place& outer, const Entry& layers, Value x, Variables& variables, Program& program) {
  const int64_t count = layers.integer("count", 1, kMostLayers);
  const int64_t width = x.width;
  for (int64_t i = 0; i < count; ++i) {
    variables.layer = i;
    variables.settled.clear();
    const Place place{outer.g.scope(layers.text("name", "")).in_layer(i), outer.context};
    const ValueId input = x.id;
    x = apply_blocks(place, layers.list("blocks"), x);
    if (x.id == input || x.width != width) {
      fail(ErrorCode::kBadFile, "{} must compute {} values, as many as come in, but they compute {}",
           layers.where("blocks"), width, x.id == input ? 0 : x.width);
    }
    // A residual Add has no module of its own. If a layer ends with one, its result is what the layer's
    // module returns in PyTorch, so it takes the layer's name.
    if (is_any_of<Add>(program.nodes.back().op) && layers.is_written("name"))
      program.values[x.id].name = place.g.path("");
  }
  variables.layer.reset();
  variables.settled.clear();
  return x;
}

Value apply_head(const Graph& g, const Entry& head, Value x, const Matrix& embedding) {
  const bool tied = head.flag("tied", false);
  const Graph module = g.scope(head.text("name", tied ? std::optional("lm_head") : std::nullopt));
  // As in the built-in models, a head that is stored is used even if it is said to be tied.
  x = tied && !has_matrix(g.checkpoint(), module.path(""))
          ? module.linear("", x, {embedding, take_bias(module, "bias", embedding.rows)})
          : project(g, head, "name", x, embedding.rows);
  const auto factor = static_cast<float>(head.number("scale", 1));
  return factor == 1 ? x : module.emit("scaled", Scale{factor}, {x}, x.width);
}

// Throws if a tensor is neither used nor listed in "ignore", which most likely means that a block is missing.
void require_every_tensor_used(Checkpoint& checkpoint, const Entry& root) {
  const std::vector<std::string> ignored = root.texts("ignore");
  size_t bytes = 0;
  for (const std::string& glob : ignored) bytes += glob.size() + 1;
  if (bytes > kMostIgnoreBytes) {
    fail(ErrorCode::kBadFile, "{} has more than {} bytes of patterns; use * and # for many names",
         root.where("ignore"), kMostIgnoreBytes);
  }
  std::vector<std::string_view> unused;
  for (const auto& [name, entry] : checkpoint.entries()) {
    if (entry.use != Checkpoint::Use::kUnexpected) continue;
    const std::string_view stored = name;
    if (std::ranges::any_of(ignored, [&](const std::string& glob) { return matches_glob(glob, stored); })) {
      checkpoint.skip(stored);
    } else {
      unused.push_back(stored);
    }
  }
  if (unused.empty()) return;
  fail(ErrorCode::kBadFile,
       R"({} leaves {} {} unused, such as {}; add what is missing, or list {} in "ignore")", root.where(),
       unused.size(), unused.size() == 1 ? "tensor" : "tensors", nearest(unused[0], unused, 4),
       unused.size() == 1 ? "it" : "them");
}

// Numbers repeated names: the second "residual" in a scope becomes "residual_2".
void make_names_unique(Program& program) {
  std::map<std::string, int> uses;
  for (ValueInfo& value : program.values) {
    while (const int earlier = uses[value.name]++) value.name += fmt::format("_{}", earlier + 1);
  }
}

}  // namespace

Program build(Checkpoint& checkpoint, const Path& description) {
  const Json document = read_json_file(description);
  Variables variables{checkpoint.config()};
  const Entry root(JsonCursor::in_file(document, description.native()), variables);
  check(root);
  std::optional<Entry> defaults;
  if (root.is_written("defaults")) variables.defaults = &defaults.emplace(root.child("defaults"));

  Program program;
  const Place place{Graph(checkpoint, program, {}), root.size("context")};
  const Matrix embedding = take_embedding(place.g, root.child("embedding"));
  Value x = place.g.embed(root.child("embedding").text("name"), embedding);
  x = apply_blocks(place, root.list("before"), x);
  x = apply_layers(place, root.child("layers"), x, variables, program);
  x = apply_blocks(place, root.list("after"), x);
  x = root.blame("head", [&] { return apply_head(place.g, root.child("head"), x, embedding); });
  place.g.finish(x, place.context);
  require_every_tensor_used(checkpoint, root);
  make_names_unique(program);
  return program;
}

}  // namespace telquel::described
