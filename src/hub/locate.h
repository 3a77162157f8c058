#pragma once

#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "base/os/file.h"
#include "checkpoint/remote_weights.h"
#include "hub/settings.h"
#include "telquel/types.h"

namespace telquel {

// How much of a model the caller needs. Each level includes the ones before it.
enum class Need {
  kTokenizer,  // the config and the tokenizer
  kHeaders,    // the names, types and shapes of the weights; their values may read as zeros
  kEverything,
};

struct ModelLocation {
  Path path;
  RemoteWeights remote;  // the headers of the weight files that were not downloaded
};

// Options that apply only if the model is given as a hub name.
struct FetchOptions {
  // The names of shards to download in full even if only headers are needed.
  std::set<std::string> shards;
  // Called with the snapshot's folder once the config and the tokenizer are there, and before any weights or
  // their headers are fetched. It should throw if the model cannot be run, which saves the download.
  std::function<void(const Path& folder)> check;
  // The same for a GGUF model, whose config is in its header. It is called before the rest is downloaded.
  std::function<void(const ModelLocation& headers)> check_gguf;
  // Use an incomplete cached copy when the rest cannot be fetched, even if a missing file changes the result.
  bool force = false;
};

// Resolves `model` to local files. An existing file or folder is returned as it is, except that a training
// run's folder gives its latest checkpoint. Anything else is taken as a hub name, `owner/name` or `name` with
// an optional `:TAG` and `@revision`. The files that `need` calls for are then downloaded unless they are
// cached, and the result is the cache folder that holds them, or the first part of a GGUF model.
ModelLocation locate_model(std::string_view model, Need need, const HubSettings& settings,
                           const Reporter& reporter, const FetchOptions& options = {});

}  // namespace telquel
