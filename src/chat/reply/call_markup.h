#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "chat/reply/markers.h"
#include "chat/reply/reply_format.h"

namespace telquel {

// The fixed parts of a style's calls, as marked text. Those that it lacks are empty.
struct CallMarkup {
  std::string open, close;  // around each call, or in DSML and Mistral's list around all
  int newlines_before = 0;  // the line breaks that the format puts between the content and `open`

  std::string call_open, name_close, call_close;  // the name stands between the first two
  std::string id_open;
  std::string parameter_open, parameter_close;  // a key and what says its type follow the first
  std::string tag_start;                        // how the tags begin that show a call even without `open`
  // A parameter's text that holds none of these is always read as it is.
  std::vector<std::string> not_in_values;
};

CallMarkup call_markup(CallStyle style, const Markers& markers);

inline bool is_dsml(CallStyle style) { return style == CallStyle::kDsml || style == CallStyle::kSpacedDsml; }

// Where a tool's name or an argument's key is not quoted as JSON, these end it.
inline constexpr std::string_view kNotInNames = " \t\r\n\"<>{}[](,;`";
inline constexpr std::string_view kNotInKeys = "\n\"<>";
// These end a key or a value that has no quotes among JSON or Python.
inline constexpr std::string_view kNotInWords = " \t\r\n\"'`<>()[]{},:;=";

// A call that follows one of these on the same line is not in the middle of a sentence.
inline constexpr auto kFullStops = std::to_array<std::string_view>({".", "!", "?", "。", "！", "？"});

// What ends a parameter's key in DSML.
inline constexpr std::string_view kDsmlString = R"(" string="true">)";
inline constexpr std::string_view kDsmlJson = R"(" string="false">)";

}  // namespace telquel
