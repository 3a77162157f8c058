#pragma once

#include <set>
#include <string>
#include <string_view>

#include "hub/locate.h"
#include "telquel/options.h"

namespace telquel {

// Finds or downloads a model, like locate_model(). If the model's config shows that it cannot run with
// `options`, this throws before any weights are downloaded.
ModelLocation fetch_model(std::string_view name, Need need, const ModelOptions& options,
                          const std::set<std::string>& shards = {});

}  // namespace telquel
