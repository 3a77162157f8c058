#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "engine/counters.h"

namespace telquel::server {

// The counters and histograms behind /metrics. Thread-safe.
class Metrics {
 public:
  // `route` must be one of a few string literals, since a view of it is kept for ever as a map key.
  void count_response(std::string_view route, int status);
  void record_reply(double first_token_seconds, double seconds);

  // Returns all the metrics in Prometheus' text format.
  std::string write(const EngineCounters& engine) const;

 private:
  static constexpr auto kBounds =
      std::to_array({0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0});

  struct Histogram {
    void record(double seconds);
    std::string write(std::string_view name, std::string_view help) const;

    std::array<int64_t, kBounds.size()> within{};
    int64_t count = 0;
    double sum = 0;
  };

  mutable std::mutex mutex_;
  std::map<std::pair<std::string_view, int>, int64_t> responses_;
  Histogram first_tokens_, replies_;
};

}  // namespace telquel::server
