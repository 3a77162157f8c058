#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "base/os/file.h"
#include "hub/settings.h"
#include "telquel/types.h"

namespace telquel {

// Each includes the ones before it.
enum class Need {
  kTokenizer,  // the config and the tokenizer
  kHeaders,    // the names, types and shapes of the weights; their values may read as zeros
  kEverything,
};

struct ModelLocation {
  Path path;
  std::shared_ptr<void> keep_alive;  // owns `path` when that is a temporary folder
};

// What concerns a hub name alone.
struct FetchOptions {
  // These are fetched whole even if only headers are needed.
  std::set<std::string> shards;
  // Called with the snapshot's folder once its small files are there, and before any weights or their headers
  // are fetched. It throws for a model that could not be run.
  std::function<void(const Path& folder)> check;
  // Use a cached copy that cannot be completed, even if what it lacks would change the result.
  bool force = false;
};

// A file or folder that exists is returned as it is, except that a training run's folder gives its latest
// checkpoint. Anything else is a hub name, `owner/name` or `name` with an optional `@revision`: what `need`
// asks for is fetched unless it is cached, and the result is the folder that holds it.
ModelLocation locate_model(std::string_view model, Need need, const HubSettings& settings,
                           const Reporter& reporter, const FetchOptions& options = {});

}  // namespace telquel
