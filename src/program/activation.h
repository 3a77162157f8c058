#pragma once

namespace telquel {

enum class Activation { kNone, kRelu, kSilu, kGeluErf, kGeluTanh, kSigmoid, kSquaredRelu };

}  // namespace telquel
