#include "checkpoint/gguf/tensor_names.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>
#include <span>

#include "base/parse.h"

namespace telquel::gguf {
namespace {

constexpr std::string_view kDraftLayerList = "mtp.layers";

// What a draft head has besides its layer. GGUF keeps these in the head's first block.
constexpr auto kDraftHeadNames = std::to_array<Name>({
    {"nextn.eh_proj", "mtp.fc"},
    {"nextn.enorm", "mtp.pre_fc_norm_embedding"},
    {"nextn.hnorm", "mtp.pre_fc_norm_hidden"},
    {"nextn.shared_head_norm", "mtp.norm"},
    {"nextn.hc_head_norm", "mtp.hyper_connection_mixer.hc_norm"},
    {"nextn.hc_head_down", "mtp.hyper_connection_mixer.input_mix_weight_down"},
    {"nextn.hc_head_up", "mtp.hyper_connection_mixer.input_mix_weight_up"},
});

using Side = std::string_view Name::*;

std::optional<std::string> look_up(std::span<const Name> table, std::string_view name, Side from, Side to) {
  const std::string_view module = name.substr(0, name.rfind('.'));
  const auto found = std::find_if(table.rbegin(), table.rend(), [&](const Name& entry) {
    return entry.*from == name || entry.*from == module;
  });
  if (found == table.rend()) return std::nullopt;
  const Name& entry = *found;
  return fmt::format("{}{}", entry.*to, name.substr((entry.*from).size()));
}

struct LayerTensor {
  int64_t layer;
  std::string_view rest;
};

// Parses a name of the form "LIST.N.REST".
std::optional<LayerTensor> parse_layer_tensor(std::string_view name, std::string_view list) {
  if (!name.starts_with(list) || !name.substr(list.size()).starts_with('.')) return std::nullopt;
  name.remove_prefix(list.size() + 1);
  const size_t dot = name.find('.');
  const std::optional<uint32_t> layer = parse_number<uint32_t>(name.substr(0, dot));
  if (!layer || dot == std::string_view::npos) return std::nullopt;
  return LayerTensor{*layer, name.substr(dot + 1)};
}

}  // namespace

std::string TensorNames::in_model(std::string_view name) const {
  const auto translate = [](std::span<const Name> table, std::string_view part) {
    return look_up(table, part, &Name::in_file, &Name::in_model);
  };
  const std::optional<LayerTensor> tensor = parse_layer_tensor(name, "blk");
  if (!tensor) return translate(outside_layers, name).value_or(std::string(name));
  const auto [layer, rest] = *tensor;
  const std::string within = translate(within_layers, rest).value_or(std::string(rest));
  if (layer < layers || layer >= layers + draft_layers)
    return fmt::format("{}.{}.{}", layer_list, layer, within);
  const std::optional<std::string> of_head =
      layer == layers ? translate(kDraftHeadNames, rest) : std::nullopt;
  return of_head.value_or(fmt::format("{}.{}.{}", kDraftLayerList, layer - layers, within));
}

std::string TensorNames::in_file(std::string_view name) const {
  const auto translate = [](std::span<const Name> table, std::string_view part) {
    return look_up(table, part, &Name::in_model, &Name::in_file);
  };
  if (const auto of_head = translate(kDraftHeadNames, name))
    return fmt::format("blk.{}.{}", layers, *of_head);
  if (const auto outside = translate(outside_layers, name)) return *outside;
  const bool is_draft = name.starts_with(kDraftLayerList);
  const std::optional<LayerTensor> tensor = parse_layer_tensor(name, is_draft ? kDraftLayerList : layer_list);
  if (!tensor) return std::string(name);
  return fmt::format("blk.{}.{}", tensor->layer + (is_draft ? layers : 0),
                     translate(within_layers, tensor->rest).value_or(std::string(tensor->rest)));
}

}  // namespace telquel::gguf
