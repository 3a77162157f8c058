#pragma once

#include <unordered_map>

#include "engine/speculation/drafter.h"
#include "engine/speculation/prompt_lookup.h"

namespace telquel {

// Drafts by prompt lookup, with an index of each request's own text.
class LookupDrafter final : public Drafter {
 public:
  std::vector<double> forecast(const Request& request, int64_t length) override {
    PromptLookup& lookup = lookups_[&request];
    lookup.follow(request.tokens);
    return lookup.guess(request.tokens, length).chances;
  }

  void draft(std::span<Request* const> requests, std::span<const int64_t> lengths,
             double /*step_seconds*/) override {
    for (size_t i = 0; i < requests.size(); ++i)
      requests[i]->draft = lookups_.at(requests[i]).guess(requests[i]->tokens, lengths[i]).tokens;
  }

  void forget(const Request& request) override { lookups_.erase(&request); }

 private:
  std::unordered_map<const Request*, PromptLookup> lookups_;
};

}  // namespace telquel
