#include "models/blocks/mlp.h"

#include "base/error.h"

namespace telquel {

Activation parse_activation(const Config& config, std::string_view key, std::string_view fallback) {
  const std::string name = config.text(key, fallback);
  if (name == "silu" || name == "swish") return Activation::kSilu;
  if (name == "gelu" || name == "gelu_python") return Activation::kGeluErf;
  if (name == "gelu_new" || name == "gelu_fast" || name == "gelu_pytorch_tanh" ||
      name == "gelu_python_tanh" || name == "gelu_accurate") {
    return Activation::kGeluTanh;
  }
  if (name == "relu") return Activation::kRelu;
  fail(ErrorCode::kUnsupported, "{} is {}; the supported ones are silu, gelu, gelu_new and relu",
       config.where(key), quote(name));
}

Value gated_mlp(const Graph& mlp, Value x, int64_t inner_width, Glu glu, Bias bias) {
  const Value gate = mlp.linear("gate_proj", x, inner_width, bias);
  const Value up = mlp.linear("up_proj", x, inner_width, bias);
  return mlp.linear("down_proj", mlp.glu("gated", gate, up, glu), x.width, bias);
}

}  // namespace telquel
