#pragma once

#include <string>
#include <vector>

#include "program/program.h"

namespace telquel::verify {

// A tap: a named activation of the compute graph, which a trace can record.
struct Tap {
  enum Kind {
    kValues,
    kRoutes,  // expert ids, followed by their weights
    kKeys,    // the keys that sparse attention picks
    kLogits,
  };

  std::string name;
  Kind kind;
  std::string_view op;
  int32_t layer;
  ValueId value;
  int64_t width;
  int64_t block = 1;  // the tap is defined only at the last position of every `block` positions

  bool picks() const { return kind == kRoutes || kind == kKeys; }
  int64_t pick_count() const { return kind == kRoutes ? width / 2 : width; }
  bool is_at(int64_t position) const { return (position + 1) % block == 0; }
};

// Lists the program's taps, in order. A repeated name gets a number, as in NAME_2. A lookup of fixed experts
// by token id is left out, since the Route op that reads it outputs the same expert ids.
std::vector<Tap> list_taps(const Program& program);

}  // namespace telquel::verify
