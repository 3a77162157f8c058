#include "program/passes.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <utility>

#include "base/error.h"
#include "base/glob.h"
#include "program/ngrams.h"
#include "program/op_traits.h"

namespace telquel {
namespace {

void check_input_scale(const InputRounding& rounding) {
  if (rounding.scale.value_or(1) > 0) return;
  fail(ErrorCode::kBadFile, "FP8 activations need tensor {}, which is missing or not above zero",
       quote(rounding.scale_name));
}

// For each value, whether it reaches the logits through arithmetic, and not only by steering a choice of
// experts or keys.
std::vector<bool> values_summed_into_logits(const Program& program) {
  std::vector<bool> summed(program.values.size());
  std::vector<bool> summed_caches(program.caches.size());
  summed[program.logits] = true;
  for (const Node& node : program.nodes | std::views::reverse) {
    const OpTraits op = traits(node.op);
    if (op.chooses) summed[node.output] = false;
    const bool is_summed =
        (node.output != kNoValue && summed[node.output]) ||
        std::ranges::any_of(op.caches_written, [&](CacheId id) -> bool { return summed_caches[id]; });
    if (!is_summed) continue;
    for (const ValueId input : node.inputs) summed[input] = true;
    for (const OpTraits::CacheRead& read : op.caches_read) summed_caches[read.cache] = true;
  }
  return summed;
}

}  // namespace

void keep_first_layers(Program& program, int64_t count) {
  const auto is_dropped = [&](const Node& node) { return node.layer >= count; };
  const auto first = std::ranges::find_if(program.nodes, is_dropped);
  if (first == program.nodes.end()) return;
  const auto end = std::find_if_not(first, program.nodes.end(), is_dropped);
  const ValueId kept_output = std::prev(first)->output;
  const ValueId last_output = std::prev(end)->output;
  for (auto node = end; node != program.nodes.end(); ++node)
    std::ranges::replace(node->inputs, last_output, kept_output);
  for (auto node = first; node != end; ++node) {
    if (node->output != kNoValue) program.values[node->output] = {};
  }
  program.nodes.erase(first, end);
}

int64_t round_fp8_inputs(Program& program) {
  std::vector<Node> nodes;
  int64_t count = 0;
  for (Node& node : program.nodes) {
    if (auto* experts = std::get_if<Experts>(&node.op)) {
      experts->rounds_inputs = true;
      for (const Matrix* matrix : traits(node.op).matrices) count += matrix->input_rounding ? 1 : 0;
    }
    const auto* linear = std::get_if<Linear>(&node.op);
    if (linear != nullptr && linear->weight.input_rounding) {
      const auto rounded = static_cast<ValueId>(program.values.size());
      ValueInfo info{program.values[node.output].name + ".input", program.values[node.inputs[0]].width};
      program.values.push_back(std::move(info));
      nodes.push_back({RoundToFp8{*linear->weight.input_rounding}, node.inputs, rounded, node.layer});
      node.inputs = {rounded};
      ++count;
    }
    nodes.push_back(std::move(node));
  }
  program.nodes = std::move(nodes);
  return count;
}

bool quantise_kv_cache(Program& program) {
  for (const Node& node : program.nodes) {
    if (const auto* op = std::get_if<Attend>(&node.op); op != nullptr && op->block == 0)
      program.caches[op->keys].is_int8 = program.caches[op->values].is_int8 = true;
  }
  std::vector<Node> nodes;
  for (Node& node : program.nodes) {
    const CacheInfo* cache = nullptr;
    if (const auto* op = std::get_if<Attend>(&node.op)) cache = &program.caches[op->keys];
    if (const auto* op = std::get_if<Append>(&node.op)) cache = &program.caches[op->cache];
    if (cache != nullptr && cache->is_int8 && cache->form == CacheForm::kKeys) {
      // The transform's size is the largest power of two that divides the head's width.
      const int64_t size = int64_t{1} << std::countr_zero<uint64_t>(cache->width / cache->heads);
      const ValueId plain = std::exchange(node.inputs[0], static_cast<ValueId>(program.values.size()));
      ValueInfo info{program.values[plain].name + ".hadamard", program.values[plain].width};
      program.values.push_back(std::move(info));
      nodes.push_back({Hadamard{size}, {plain}, node.inputs[0], node.layer});
    }
    nodes.push_back(std::move(node));
  }
  program.nodes = std::move(nodes);
  return std::ranges::any_of(program.caches, &CacheInfo::is_int8);
}

void check_scales(const Program& program, std::string_view origin) {
  for (const Node& node : program.nodes) {
    if (const auto* round = std::get_if<RoundToFp8>(&node.op)) check_input_scale(round->rounding);
    if (const auto* ngrams = std::get_if<EmbedNgrams>(&node.op); ngrams != nullptr && !hashes_fit(*ngrams)) {
      fail(ErrorCode::kBadFile,
           "{}: {}.ngram_heads_vocab_sizes and ngram_heads_offsets do not fit the table; download the "
           "checkpoint again",
           origin, program.values[node.output].name);
    }
    const auto* experts = std::get_if<Experts>(&node.op);
    for (const Matrix* matrix : traits(node.op).matrices) {
      if (experts != nullptr && experts->rounds_inputs && matrix->input_rounding)
        check_input_scale(*matrix->input_rounding);
      if (std::isfinite(matrix->factor)) continue;
      fail(ErrorCode::kBadFile, "{}: {}{}.weight_global_scale is zero, and it divides", origin,
           program.values[node.output].name, experts != nullptr ? ".*" : "");
    }
  }
}

void check_choosing_weights(const Program& program, std::span<const Node> nodes, std::string_view origin) {
  const std::vector<bool> summed = values_summed_into_logits(program);
  for (const Node& node : nodes) {
    if (node.output == kNoValue || summed[node.output]) continue;
    for (const Matrix* matrix : traits(node.op).weights()) {
      for (const Plane* plane : {&matrix->codes, &matrix->scales}) {
        if (!has_non_finite(plane->extent(), plane->dtype)) continue;
        fail(ErrorCode::kBadFile, "{}: the weights of {} are not finite; download the checkpoint again",
             origin, program.values[node.output].name);
      }
    }
  }
}

int64_t keep_values(Program& program, std::string_view pattern) {
  int64_t count = 0;
  for (ValueInfo& value : program.values) {
    if (value.width == 0 || !matches_glob(pattern, value.name)) continue;
    value.kept = true;
    ++count;
  }
  return count;
}

void narrow_to_outputs(Program& program) {
  std::vector<bool> read_whole(program.values.size());
  std::vector<bool> read_narrow(program.values.size());
  read_narrow[program.logits] = true;
  for (const Node& node : program.nodes | std::views::reverse) {
    // An op that reads the batch's tokens or positions indexes them by row, so it needs all of the rows.
    const bool narrow = traits(node.op).dependence == OpTraits::kOwnRow && !read_whole[node.output] &&
                        !program.values[node.output].kept;
    if (narrow) program.values[node.output].rows = Rows::kOutputs;
    for (const ValueId input : node.inputs) (narrow ? read_narrow : read_whole)[input] = true;
  }

  std::vector<ValueId> narrowed(program.values.size(), kNoValue);
  std::vector<Node> nodes;
  for (Node& node : program.nodes) {
    const ValueId output = node.output;
    const int32_t layer = node.layer;
    const bool narrow = output != kNoValue && program.values[output].rows == Rows::kOutputs;
    if (narrow) {
      for (ValueId& input : node.inputs) input = narrowed[input];
      narrowed[output] = output;
    }
    nodes.push_back(std::move(node));
    if (output == kNoValue || narrow || !read_narrow[output]) continue;
    narrowed[output] = static_cast<ValueId>(program.values.size());
    ValueInfo taken{program.values[output].name + ".outputs", program.values[output].width, Rows::kOutputs};
    program.values.push_back(std::move(taken));
    nodes.push_back({TakeOutputs{}, {output}, narrowed[output], layer});
  }
  program.nodes = std::move(nodes);
  program.logits = narrowed[program.logits];
  program.values[program.logits].kept = true;
}

int64_t nodes_needed_without_outputs(const Program& program) {
  const auto has_effect = [&](const Node& node) {
    if (!traits(node.op).caches_written.empty()) return true;
    return program.values[node.output].kept && program.values[node.output].rows == Rows::kTokens;
  };
  return program.nodes.rend() - std::ranges::find_if(program.nodes | std::views::reverse, has_effect);
}

}  // namespace telquel
