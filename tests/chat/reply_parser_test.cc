#include "chat/reply_parser.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

#include "base/utf8.h"
#include "chat/any_pieces.h"
#include "text/stop_matcher.h"
#include "text/text_stream.h"

// Well-formed replies are tested against their makers' encoders, in tests/cli/test_tool_calls.py.
namespace telquel::testing {
namespace {

ReplyFormat format_of(CallStyle style) {
  const bool is_mistral = style == CallStyle::kMistral;
  return {
      .syntax = {.calls = style,
                 .think_open = is_mistral ? "[THINK]" : "<think>",
                 .think_close = is_mistral ? "[/THINK]" : "</think>",
                 .pads_reasoning = !is_mistral},
      .tools = {{"ls", JsonValue::parse(
                           R"({"properties": {"s": {"type": "string"}, "n": {"type": "integer"}}})", "")}}};
}

// The events, with each change of kind spelt out: "(reasoning)a(start)ls(arguments){}(end)".
std::string read(const ReplyFormat& format, std::string_view text, const std::function<bool(size_t)>& cuts,
                 const std::vector<std::string>& stops = {}) {
  constexpr std::array kNames = {"(reasoning)", "(content)", "(start)", "(arguments)", "(end)"};
  AnyPieces tokenizer;
  const std::vector<TokenId> ids = tokenizer.cut(text, cuts);
  ReplyParser parser(format, tokenizer, {});
  std::string result;
  std::optional<ReplyEvent::Kind> last;
  const auto record = [&](const std::vector<ReplyEvent>& events) {
    for (const ReplyEvent& event : events) {
      EXPECT_EQ(find_invalid_utf8(event.text), std::string::npos);
      if (std::exchange(last, event.kind) != event.kind || event.kind == ReplyEvent::Kind::kCallStart)
        result += kNames.at(static_cast<size_t>(event.kind));
      result += event.text;
    }
  };
  TextStream stream(tokenizer, {});
  StopMatcher matcher(stops);
  for (size_t i = 0; i < ids.size() && !matcher.stopped(); ++i) {
    std::string released = matcher.push(stream.push(ids[i]));
    if (i + 1 == ids.size()) released += matcher.push(stream.finish());
    if (i + 1 == ids.size()) released += matcher.finish();
    record(parser.push(ids[i], released));
  }
  record(parser.finish());
  return result;
}

void expect_reading(const ReplyFormat& format, std::string_view text, std::string_view expected,
                    const std::vector<std::string>& stops = {}) {
  EXPECT_EQ(read(format, text, [](size_t) { return true; }, stops), expected);
  for (size_t cut = 0; cut < text.size(); ++cut)
    ASSERT_EQ(read(format, text, [&](size_t at) { return at == cut; }, stops), expected) << "cut at " << cut;
}

TEST(ReplyParser, ReadsWhatHermesModelsWriteInsteadOfTheFormat) {
  const ReplyFormat format = format_of(CallStyle::kHermes);
  expect_reading(format, R"(<tool_call>{"arguments": {"s": "}"}, "name": "ls"}</tool_call>)",
                 R"((start)ls(arguments){"s": "}"}(end))");
  expect_reading(format, R"(<tool_call>{"name": "ls", "arguments": "{\"n\": 1}"})",
                 R"((start)ls(arguments){"n": 1}(end))");
  expect_reading(format, R"(<tool_call>{"name": "cd"}</tool_call> Done.)",
                 "(start)cd(arguments){}(end)(content) Done.");
  expect_reading(format, R"(<tool_call>{"name": "ls", "arguments": {"s": "</tool_call>"}})",
                 R"((start)ls(arguments){"s": "</tool_call>"}(end))");
  expect_reading(format, "<think>a <tool_call> b</think>c <think>",
                 "(reasoning)a <tool_call> b(content)c <think>");
}

TEST(ReplyParser, KeepsAMalformedCallAndDoesNotEndIt) {
  const ReplyFormat hermes = format_of(CallStyle::kHermes);
  expect_reading(hermes, "Use\n<tool_call> tags.", "(content)Use\n<tool_call> tags.");
  expect_reading(hermes, R"(<tool_call>{"name": "l)", R"((content)<tool_call>{"name": "l)");
  expect_reading(hermes, R"(<tool_call>{"name": "ls", "arguments": {n: 1}}</tool_call>)",
                 "(start)ls(arguments){n: 1}");
  expect_reading(hermes,
                 R"(<tool_call>{"name": "ls", "arguments": {"n": 1</tool_call><tool_call>{"name": "cd"})",
                 R"((start)ls(arguments){"n": 1(content)</tool_call>(start)cd(arguments){}(end))");
  const ReplyFormat mistral = format_of(CallStyle::kMistral);
  expect_reading(mistral, R"([TOOL_CALLS]ls[ARGS]{"s": "a[TOOL_CALLS]cd[ARGS]{})",
                 R"((start)ls(arguments){"s": "a(start)cd(arguments){}(end))");
  expect_reading(mistral, "[TOOL_CALLS]ls[ARGS][1]", "(start)ls(arguments)[1]");
  expect_reading(mistral, "[TOOL_CALLS]I cannot.", "(content)[TOOL_CALLS]I cannot.");
  expect_reading(
      format_of(CallStyle::kDsml),
      R"(<｜DSML｜tool_calls><｜DSML｜invoke name="ls"><｜DSML｜parameter name="n" string="false">one</｜DSML｜parameter></｜DSML｜invoke>)",
      R"((start)ls(arguments){"n": one})");
  expect_reading(format_of(CallStyle::kQwenXml), "<tool_call>\n<function=ls>\n<parameter=n>\n[1,",
                 R"((start)ls(arguments){"n": "[1,)");
}

TEST(ReplyParser, KnowsAnOfferedToolWithoutItsOpeningMarker) {
  expect_reading(format_of(CallStyle::kMistral), "Tools.ls[ARGS]{}",
                 "(content)Tools.(start)ls(arguments){}(end)");
  expect_reading(format_of(CallStyle::kMistral), "[THINK]a[TOOL_CALLS]ls{}",
                 "(reasoning)a(start)ls(arguments){}(end)");
  expect_reading(format_of(CallStyle::kQwenXml), "<function=ls></function>", "(start)ls(arguments){}(end)");
}

TEST(ReplyParser, TellsLlamasCallsFromOtherJson) {
  const ReplyFormat format = format_of(CallStyle::kLlama);
  for (const std::string text :
       {R"( {"name": "Ada", "parameters": {}})", R"({"name": "ls"})", R"({"a": 1})", "{"})
    expect_reading(format, text, "(content)" + text);
  expect_reading(
      format,
      R"(<|python_tag|>{"type": "function", "name": "ls", "parameters": {}}; {"name": "ls", "parameters": {}})",
      "(start)ls(arguments){}(end)(start)ls(arguments){}(end)");
}

TEST(ReplyParser, TypesQwensParametersByTheirSchema) {
  expect_reading(
      format_of(CallStyle::kQwenXml),
      "<tool_call><function=ls><parameter=s>\n1 </parameter>\n\n</parameter><parameter=n>1</parameter>"
      "<parameter=x>\nTrue\n</parameter><parameter=y>\n</parameter></function></tool_call>",
      R"((start)ls(arguments){"s": "1 </parameter>\n", "n": 1, "x": true, "y": ""}(end))");
}

TEST(ReplyParser, LeavesCallsAloneWhereNoneIsWanted) {
  ReplyFormat format = format_of(CallStyle::kHermes);
  format.tools.clear();
  expect_reading(format, R"(<tool_call>{"name": "ls"})", R"((content)<tool_call>{"name": "ls"})");
}

TEST(ReplyParser, KeepsMarkersInOrderBehindAStopString) {
  const ReplyFormat format = format_of(CallStyle::kMistral);
  expect_reading(format, "aE[TOOL_CALLS]Nx[ARGS]{}", "(content)aE(start)Nx(arguments){}(end)", {"END"});
  expect_reading(format, "éE[TOOL_CALLS]ND[ARGS]{}", "(content)é", {"END"});
}

TEST(ReplyParser, KeepsTheModelsIdOnlyIfItIsNew) {
  ReplyFormat format = format_of(CallStyle::kMistral);
  format.used_ids = {"aaaaaaaaa"};
  AnyPieces tokenizer;
  ReplyParser parser(format, tokenizer, {});
  for (const std::string id : {"aaaaaaaaa", "bbbbbbbbb", "bbbbbbbbb"}) {
    for (const TokenId token :
         tokenizer.cut("[TOOL_CALLS]ls[CALL_ID]" + id + "[ARGS]{}", [](size_t) { return false; }))
      parser.push(token, tokenizer.is_special(token) ? "" : tokenizer.bytes(token, false));
  }
  parser.finish();
  const std::vector<ToolCall>& calls = parser.message().tool_calls;
  ASSERT_EQ(calls.size(), 3);
  EXPECT_NE(calls[0].id, "aaaaaaaaa");
  EXPECT_EQ(calls[1].id, "bbbbbbbbb");
  EXPECT_NE(calls[2].id, "bbbbbbbbb");
}

TEST(ReplyParser, ReadsAnyJumbleTheSameHoweverItIsCut) {
  std::vector<std::string_view> parts = {"\n",
                                         " ",
                                         "ls",
                                         "é",
                                         "\xf0\x9f",
                                         "{",
                                         "}",
                                         "[",
                                         "]",
                                         ",",
                                         ";",
                                         "\"",
                                         "\\",
                                         "1",
                                         "True",
                                         "<",
                                         ">",
                                         R"({"name": "ls")",
                                         R"(, "arguments": )",
                                         R"({"s": "a"})",
                                         "[TOOL_CALLS]ls[ARGS]",
                                         "<tool_call>\n<function=ls>",
                                         "<parameter=s>",
                                         "<parameter=x>",
                                         "</parameter>",
                                         "</function>",
                                         R"(<｜DSML｜tool_calls><｜DSML｜invoke name="ls">)",
                                         R"(<｜DSML｜parameter name="s" string="true">)",
                                         "</｜DSML｜parameter>",
                                         "</｜DSML｜invoke>",
                                         "</｜DSML｜tool_calls>"};
  parts.insert(parts.end(), AnyPieces::kMarkers.begin(), AnyPieces::kMarkers.end());
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string text;
    for (int i = 0; i < 14; ++i) text += parts[random() % parts.size()];
    for (const CallStyle style : {CallStyle::kMistral, CallStyle::kDsml, CallStyle::kHermes,
                                  CallStyle::kQwenXml, CallStyle::kLlama}) {
      const ReplyFormat format = format_of(style);
      ASSERT_EQ(read(format, text, [](size_t) { return true; }),
                read(format, text, [&](size_t) { return random() % 16 == 0; }))
          << text;
    }
  }
}

}  // namespace
}  // namespace telquel::testing
