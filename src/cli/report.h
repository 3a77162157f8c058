#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace telquel::cli {

// JSON for a user's scripts, with its keys in the order given.
using Report = nlohmann::ordered_json;

// In ASCII, so that a terminal can show it whatever names it holds. Invalid bytes become U+FFFD.
inline std::string indented(const Report& report) {
  return report.dump(2, ' ', true, Report::error_handler_t::replace);
}

}  // namespace telquel::cli
