#pragma once

#include <string>
#include <vector>

#include "program/program.h"

namespace telquel::verify {

// A value of a program, as a trace sees it.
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
  int64_t block = 1;  // the tap has a value only at the last position of each block of this many

  bool picks() const { return kind == kRoutes || kind == kKeys; }
  int64_t pick_count() const { return kind == kRoutes ? width / 2 : width; }
  bool is_at(int64_t position) const { return (position + 1) % block == 0; }
};

// The program's taps, in order. A repeated name gets a number, as in NAME_2. A table of fixed expert picks is
// left out, since the Route that reads it shows the same picks.
std::vector<Tap> list_taps(const Program& program);

}  // namespace telquel::verify
