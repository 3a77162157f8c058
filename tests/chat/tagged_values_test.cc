#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "chat/reading.h"

// Qwen's XML and DSML have no escapes, so a value that holds their tags can make a reply ambiguous. These
// tests write calls with random values, and check what is read by writing it back.
// NOLINTBEGIN(performance-inefficient-string-concatenation): replies are put together in loops
namespace telquel::testing {
namespace {

// A format's tags, as its chat template writes them.
struct Notation {
  CallStyle style;
  std::string block_open, call_open, value_close, call_close, block_close;
  std::string padding;  // on each side of a value

  std::string value_open(const std::string& key, bool is_string = true) const {
    if (style == CallStyle::kQwenXml) return "<parameter=" + key + ">";
    return "<｜DSML｜parameter name=\"" + key + "\" string=\"" + (is_string ? "true" : "false") + "\">";
  }
  std::string argument(const std::string& key, const std::string& value, bool is_string = true) const {
    return value_open(key, is_string) + padding + value + padding + value_close + "\n";
  }
  std::string call(const std::string& arguments) const {
    return block_open + "\n" + call_open + "\n" + arguments + call_close + "\n" + block_close;
  }
};

const Notation kQwenTags{CallStyle::kQwenXml, "<tool_call>", "<function=save>", "</parameter>", "</function>",
                         "</tool_call>",      "\n"};
const Notation kDsmlTags{CallStyle::kDsml,       "<｜DSML｜tool_calls>", "<｜DSML｜invoke name=\"save\">",
                         "</｜DSML｜parameter>", "</｜DSML｜invoke>",    "</｜DSML｜tool_calls>"};
const std::string kListing = R"({"name": "ls", "arguments": {}})";

// The offsets in a reply at which a pattern may have got to, as in a regular expression's automaton.
struct Offsets {
  std::string_view reply;
  std::set<size_t> all;

  Offsets then(std::string_view text) const {
    Offsets next{reply};
    for (const size_t at : all) {
      if (reply.substr(at).starts_with(text)) next.all.insert(at + text.size());
    }
    return next;
  }
  Offsets then_any_of(std::string_view bytes) const {
    Offsets next = *this;
    for (size_t at : all) {
      while (at < reply.size() && bytes.find(reply[at]) != std::string_view::npos) next.all.insert(++at);
    }
    return next;
  }
  Offsets operator|(Offsets other) const {
    other.all.insert(all.begin(), all.end());
    return other;
  }
};

// Writes a call back from each of `starts`, and gives where it ends. The white space around tags is free, and
// these are the only slips: a value's closing tag may be absent before the next argument, and that tag or the
// first argument's opening tag may be spelt as in plain XML.
Offsets write_back(const Notation& tags, const Json& arguments, const Offsets& starts) {
  Offsets at = starts.then(tags.call_open).then_any_of(" \n");
  for (size_t i = 0; i < arguments.keys.size(); ++i) {
    const Json& value = arguments.items[i];
    const bool is_string = value.kind == Json::Kind::kString;
    const Offsets plain =
        i == 0 ? at.then("<parameter name=\"" + arguments.keys[i] + "\">") : Offsets{at.reply};
    at = at.then(tags.value_open(arguments.keys[i], is_string));
    at = at | at.then(tags.padding) | plain | plain.then("\n");
    at = is_string ? at.then(value.text) : at.then_any_of(" \n").then(value.dump()).then_any_of(" \n");
    const Offsets on_new_line = at.then("\n").then_any_of(" ");
    const Offsets before = tags.padding.empty() && plain.all.empty() ? at : at | on_new_line;
    const Offsets closed = before.then(tags.value_close) | before.then("</parameter>");
    at = i + 1 < arguments.keys.size() ? closed.then_any_of(" \n") | at | on_new_line
                                       : closed.then_any_of(" \n");
  }
  return at.then(tags.call_close);
}

// Whether the complete calls in `reading`, written back in their order, are in `reply`. Text may lie between
// them, but not the end of a call that nothing opened. Only reasoning may come before the first.
bool is_written_in(const Notation& tags, const std::string& reading, const std::string& reply) {
  Offsets starts{reply, {tags.block_open.size() + 1}};
  const auto start_from = [&](size_t first) {
    for (size_t at = first; at < reply.size(); ++at) starts.all.insert(at);
  };
  if (reply.starts_with("<think>")) start_from(0);
  for (size_t end = 0; (end = reading.find("(end)", end + 1)) != std::string::npos;) {
    const size_t json = reading.rfind("(arguments)", end) + std::string_view("(arguments)").size();
    const Offsets ends = reading.substr(0, json).ends_with("ls(arguments)")
                             ? starts.then(kListing)
                             : write_back(tags, Json::parse(reading.substr(json, end - json), ""), starts);
    const auto sound = std::ranges::find_if(ends.all, [&](size_t at) {
      const size_t next_call = std::min(reply.find(tags.block_open, at), reply.find(tags.call_open, at));
      return reply.find(tags.padding + tags.value_close + "\n" + tags.call_close, at) >= next_call;
    });
    if (sound == ends.all.end()) return false;
    starts.all.clear();
    start_from(*sound);
  }
  return true;
}

struct TaggedCase {
  std::string reply, written, reading;
};

// A call that saves `body`. Its reading must be the same whole, byte by byte and in random pieces.
TaggedCase write_and_read(const Notation& tags, const std::string& lead, const std::string& body,
                          std::mt19937& random) {
  ReplyFormat format = format_of(tags.style);
  format.tools.push_back({"save", Json::parse(R"({"properties": {"body": {"type": "string"},
      "path": {"type": "string"}, "force": {"type": "boolean"}}})",
                                              "")});
  const bool forces = random() % 4 == 0;
  const std::string force = forces ? tags.argument("force", "true", /*is_string=*/false) : "";
  TaggedCase result{.reply = lead + tags.call(tags.argument("body", body) + force),
                    .written = "(start)save(arguments){\"body\": " + Json(body).dump() +
                               (forces ? ", \"force\": true" : "") + "}(end)"};
  const std::string text = result.reply + "<|end|>";
  result.reading = read(format, text, [](size_t) { return false; });
  EXPECT_EQ(read(format, text, [](size_t) { return true; }), result.reading) << text;
  EXPECT_EQ(read(format, text, [&](size_t) { return random() % 8 == 0; }), result.reading) << text;
  return result;
}

std::string jumble(const std::vector<std::string>& pieces, std::mt19937& random) {
  std::string text;
  for (size_t count = 1 + random() % 7; count > 0; --count)
    text += pieces[random() % pieces.size()] + (random() % 2 == 0 ? "\n" : "");
  return text;
}

class TaggedValues : public ::testing::TestWithParam<std::tuple<bool, std::string>> {
 protected:
  const Notation& tags_ = std::get<0>(GetParam()) ? kDsmlTags : kQwenTags;
  const std::string lead_ = std::get<1>(GetParam());
  std::mt19937 random_{5};
};

TEST_P(TaggedValues, ACompleteCallIsWhatWasWrittenOrHasTheSameBytes) {
  const std::string call_end = tags_.value_close + "\n" + tags_.call_close + "\n" + tags_.block_close;
  const std::string call_start = tags_.block_open + "\n" + tags_.call_open + "\n" + tags_.value_open("body");
  std::vector<std::string> pieces = {"\n", "a", "  ", "\"", "x = '", "<b>", "</b>", "<parameter name=\"x\">"};
  pieces.insert(pieces.end(),
                {"<parameter>", "</parameter>", tags_.block_open, tags_.block_close, tags_.call_open,
                 tags_.call_close, tags_.value_open("path"), tags_.value_open("body"), tags_.value_open("k"),
                 tags_.value_close, call_start, call_end, tags_.argument("force", "true", false),
                 tags_.call(tags_.argument("body", "x")), tags_.block_open + kListing + tags_.block_close});
  int exact = 0;
  constexpr int kRounds = 4000;
  for (int round = 0; round < kRounds && !HasFailure(); ++round) {
    const auto [reply, written, reading] = write_and_read(tags_, lead_, jumble(pieces, random_), random_);
    exact += reading == written ? 1 : 0;
    EXPECT_TRUE(reading == written || is_written_in(tags_, reading, reply)) << reply << "\n" << reading;
  }
  EXPECT_GT(exact, kRounds / 3);  // Refusing every call would satisfy the check above.
}

TEST_P(TaggedValues, OrdinaryValuesComeThroughWhole) {
  const std::vector<std::string> pieces = {
      "Some words.",
      "<html>\n<body>\n<p>a<br>b</p>\n</body>\n</html>",
      "<object>\n  <param name=\"a\" value=\"1\"/>\n</object>",
      "<function name=\"f\">\n  <parameter name=\"x\">1</parameter>\n</function>",
      "\n<parameter name=\"x\">\n  <value>1</value>\n</parameter>\n",
      "/// <param name=\"path\">Where.</param>",
      "if tag == '" + tags_.value_close + "':\n    break",
      "END = \"" + tags_.call_close + tags_.block_close + "\"",
      "PATTERN = r'" + tags_.value_open("(.*?)") + "(.*?)" + tags_.value_close + "'",
      "\n" + tags_.argument("path", "a"),
      "\n" + tags_.argument("k", "a") + tags_.argument("force", "true", false),
      "\n" + tags_.call(tags_.argument("body", "x")) + "\n"};
  for (int round = 0; round < 1000 && !HasFailure(); ++round) {
    const auto [reply, written, reading] = write_and_read(tags_, lead_, jumble(pieces, random_), random_);
    EXPECT_EQ(reading, written) << reply;
  }
}

INSTANTIATE_TEST_SUITE_P(, TaggedValues,
                         ::testing::Combine(::testing::Bool(), ::testing::Values("", "<think>")),
                         [](const auto& test) {
                           return std::string(std::get<0>(test.param) ? "Dsml" : "Qwen") +
                                  (std::get<1>(test.param).empty() ? "" : "InOpenReasoning");
                         });

}  // namespace
}  // namespace telquel::testing
// NOLINTEND(performance-inefficient-string-concatenation)
