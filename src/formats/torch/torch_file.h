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
    // Set instead of tensor.bytes if the data is compressed or not row-major in the file. It returns a
    // row-major copy, or throws if none can be made. The copy lives as long as this function object, and tied
    // weights share it.
    std::function<std::span<const std::byte>()> fetch;
    bool is_object = false;  // the entry is some other Python object, not a tensor, so fetch throws
  };

  std::vector<Weight> weights;
  // The config that was saved with the weights, as keys and JSON values. A value that is not plain data, such
  // as a Python object, is an empty string.
  std::vector<std::pair<std::string, std::string>> settings;
  // Whether this is nanoGPT's ckpt.pt. If so, `settings` also has "dataset" when the file names one.
  bool is_nanogpt = false;
};

// Recognises a PyTorch file by its first bytes, or else by its name, so that a damaged one is still reported
// as a damaged PyTorch file.
bool looks_like_torch(std::span<const std::byte> file, const Path& path);

// Safe to call on untrusted bytes, which must outlive the result. It reads the header of each weight's
// storage, but not the data.
TorchFile read_torch_file(std::span<const std::byte> file, const Path& path);

}  // namespace telquel
