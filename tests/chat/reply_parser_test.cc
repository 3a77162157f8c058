#include "chat/reply/reply_parser.h"

#include <gtest/gtest.h>

#include <random>

#include "chat/reading.h"

// Well-formed replies are tested against their makers' encoders, in tests/e2e/chat/test_tool_calls.py.
namespace telquel::testing {
namespace {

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
  expect_reading(hermes, R"(<tool_call>{"name": "ls", "arguments": {"n": one}}</tool_call>)",
                 R"((start)ls(arguments){"n": one}})");
  expect_reading(hermes,
                 R"(<tool_call>{"name": "ls", "arguments": {"n": 1</tool_call><tool_call>{"name": "cd"})",
                 R"((start)ls(arguments){"n": 1(start)cd(arguments){}(end))");
  const ReplyFormat mistral = format_of(CallStyle::kMistral);
  expect_reading(mistral, R"([TOOL_CALLS]ls[ARGS]{"s": "a[TOOL_CALLS]cd[ARGS]{})",
                 R"((start)ls(arguments){"s": "a(start)cd(arguments){}(end))");
  expect_reading(mistral, "[TOOL_CALLS]ls[ARGS][1]", "(start)ls(arguments)[1]");
  expect_reading(mistral, "[TOOL_CALLS]I cannot.", "(content)[TOOL_CALLS]I cannot.");
  expect_reading(
      format_of(CallStyle::kDsml),
      R"(<｜DSML｜tool_calls><｜DSML｜invoke name="ls"><｜DSML｜parameter name="n" string="false">one</｜DSML｜parameter></｜DSML｜invoke>)",
      R"((start)ls(arguments){"n": one</｜DSML｜invoke>)");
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
                                         "</｜DSML｜tool_calls>",
                                         "'",
                                         "(",
                                         ")",
                                         "`",
                                         "```",
                                         "=",
                                         ":",
                                         ".",
                                         "\\u00e9",
                                         "ls(s=",
                                         "<|tool_call_start|>[ls(n=1)]",
                                         "<tools>",
                                         "</s>",
                                         R"(<｜DSML｜parameter name="n" string="false">)",
                                         R"({"name": "ls", "arguments": {}})"};
  parts.insert(parts.end(), AnyPieces::kMarkers.begin(), AnyPieces::kMarkers.end());
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string text;
    for (int i = 0; i < 14; ++i) text += parts[random() % parts.size()];
    for (const CallStyle style : {CallStyle::kMistral, CallStyle::kDsml, CallStyle::kHermes,
                                  CallStyle::kQwenXml, CallStyle::kLlama, CallStyle::kPythonic}) {
      const ReplyFormat format = format_of(style);
      ASSERT_EQ(read(format, text, [](size_t) { return true; }),
                read(format, text, [&](size_t) { return random() % 16 == 0; }))
          << text;
    }
  }
}

}  // namespace
}  // namespace telquel::testing
