#include "models/blocks/mlp.h"

#include "base/error.h"

namespace telquel {

std::optional<Activation> find_activation(std::string_view name) {
  if (name == "silu" || name == "swish") return Activation::kSilu;
  if (name == "gelu" || name == "gelu_python") return Activation::kGeluErf;
  if (name == "gelu_new" || name == "gelu_fast" || name == "gelu_pytorch_tanh" ||
      name == "gelu_python_tanh" || name == "gelu_accurate") {
    return Activation::kGeluTanh;
  }
  if (name == "relu") return Activation::kRelu;
  if (name == "relu2") return Activation::kSquaredRelu;
  if (name == "sigmoid") return Activation::kSigmoid;
  if (name == "none" || name == "linear") return Activation::kNone;
  return std::nullopt;
}

Activation parse_activation(const Config& config, std::string_view key, std::string_view fallback) {
  const std::string name = config.text(key, fallback);
  if (const std::optional<Activation> function = find_activation(name)) return *function;
  fail(ErrorCode::kUnsupported, "{} is {}; the supported ones are {}", config.where(key), quote(name),
       kActivationNames);
}

Value gated_mlp(const Graph& mlp, Value x, int64_t inner_width, Glu glu, Bias bias) {
  const Value gate = mlp.linear("gate_proj", x, inner_width, bias);
  const Value up = mlp.linear("up_proj", x, inner_width, bias);
  return mlp.linear("down_proj", mlp.glu("gated", gate, up, glu), x.width, bias);
}

}  // namespace telquel
