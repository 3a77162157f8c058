#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>

namespace telquel {

// Safetensors files that are on the hub or on another MPI rank, and of which this process has only the
// headers. The headers are enough to build the compute graph and plan its memory. Their tensors read as
// zeros.
struct RemoteWeights {
  using Header = std::pair<int64_t, std::string>;  // the size of the file, and its bytes before the tensors

  std::map<std::string, Header> headers;  // keyed by the file's name in the model's folder
  std::string entry;  // the weights file or shard index to open; if empty, it is found in the folder as usual
};

}  // namespace telquel
