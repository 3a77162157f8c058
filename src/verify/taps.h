#pragma once

#include <string>
#include <vector>

#include "program/program.h"

namespace telquel::verify {

// A value of a program, as a trace sees it.
struct Tap {
  enum Kind {
    kValues,
    kRoutes,  // experts, and then their weights
    kKeys,    // picked keys
    kLogits,
  };

  std::string name;
  Kind kind;
  std::string_view op;
  int32_t layer;
  ValueId value;
  int64_t width;
  int64_t block = 1;  // it means something only at the last position of each run of this many

  bool picks() const { return kind == kRoutes || kind == kKeys; }
  int64_t pick_count() const { return kind == kRoutes ? width / 2 : width; }
  bool is_at(int64_t position) const { return (position + 1) % block == 0; }
};

// In the program's order, and with a number after a name that is taken. A table of fixed picks is left out,
// as the routes that it makes show it.
std::vector<Tap> list_taps(const Program& program);

}  // namespace telquel::verify
