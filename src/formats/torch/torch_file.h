#pragma once

#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/os/file.h"
#include "tensor/tensor.h"

namespace telquel {

// The weights in a file that torch.save wrote (docs/guides/pytorch.md).
struct TorchFile {
  struct Weight {
    Tensor tensor;
    // Set instead of tensor.bytes where they are not row-major in the file. It makes a copy, which lasts as
    // long as it does and is shared by tied weights, or throws why there can be none.
    std::function<std::span<const std::byte>()> fetch;
    bool is_object = false;  // not a tensor at all, so fetch throws
  };

  std::vector<Weight> weights;
  // A config that was saved with them: keys, and values as JSON. A value that is not plain data is empty.
  std::vector<std::pair<std::string, std::string>> settings;
  bool is_nanogpt = false;  // its ckpt.pt; the settings then have "dataset" too, if it names one
};

// By its first bytes or, so that a damaged one is called that, by its name.
bool looks_like_torch(std::span<const std::byte> file, const Path& path);

// Safe on any bytes, which must outlive the result. Of the storages, it touches only the weights' headers.
TorchFile read_torch_file(std::span<const std::byte> file, const Path& path);

}  // namespace telquel
