#include <gtest/gtest.h>

#include <ctime>
#include <random>

#include "chat/reading.h"

// What models write in place of their formats. Each reply is cut at every byte.
// NOLINTBEGIN(performance-inefficient-string-concatenation): replies are put together in loops
namespace telquel::testing {
namespace {

using enum CallStyle;

ReplyFormat with_save(CallStyle style) {
  ReplyFormat format = format_of(style);
  format.tools.push_back({"save", Json::parse(R"({"required": ["body"], "properties": {
      "body": {"type": "string"}, "force": {"type": "boolean"}, "ratio": {"type": "number"},
      "tries": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
      "tags": {"type": "array", "items": {"type": "string"}},
      "limits": {"anyOf": [{"$ref": "#/$defs/Limits"}, {"type": "null"}]}},
      "$defs": {"Limits": {"type": "object", "additionalProperties": {"type": "integer"}}}})",
                                              "")});
  return format;
}

std::string saved(const std::string& arguments) { return "(start)save(arguments)" + arguments + "(end)"; }

const std::string kSavedX = saved(R"({"body": "x"})");
const std::string kSavedBoth = saved(R"({"body": "x", "force": true})");
const std::string kJsonCall = R"({"name": "save", "arguments": {"body": "x"}})";
const std::string kHermesCall = "<tool_call>\n" + kJsonCall + "\n</tool_call>";

std::string hermes(const std::string& arguments) {
  return "<tool_call>\n{\"name\": \"save\", \"arguments\": " + arguments + "}\n</tool_call>";
}

std::string qwen(const std::string& parameters) {
  return "<tool_call>\n<function=save>\n" + parameters + "</function>\n</tool_call>";
}

std::string qwen_parameter(const std::string& key, const std::string& value) {
  return "<parameter=" + key + ">\n" + value + "\n</parameter>\n";
}

// $ stands for DSML's marker.
std::string dsml(std::string text) {
  for (size_t at = 0; (at = text.find('$')) != std::string::npos;) text.replace(at, 1, "｜DSML｜");
  return text;
}

std::string invoked(const std::string& parameters) {
  return dsml("<$tool_calls>\n<$invoke name=\"save\">\n" + parameters + "\n</$invoke>\n</$tool_calls>");
}

std::string pythonic(const std::string& calls) {
  return "<|tool_call_start|>[" + calls + "]<|tool_call_end|>";
}

const std::string kQwenCall = qwen(qwen_parameter("body", "x"));
const std::string kDsmlBody = R"(<$parameter name="body" string="true">x</$parameter>)";
const std::vector<std::pair<CallStyle, std::string>> kOwnCalls = {
    {kHermes, kHermesCall},
    {kQwenXml, kQwenCall},
    {kDsml, invoked(kDsmlBody)},
    {kMistral, R"([TOOL_CALLS]save[ARGS]{"body": "x"})"},
    {kMistralList, "[TOOL_CALLS][" + kJsonCall + "]"},
    {kLlama, "<|python_tag|>" + kJsonCall},
    {kPythonic, pythonic(R"(save(body="x"))")}};

void expect_slip(CallStyle style, const std::string& reply, const std::string& expected) {
  SCOPED_TRACE(reply);
  expect_reading(with_save(style), reply + "<|end|>", expected);
}

void expect_text(CallStyle style, const std::string& reply) {
  expect_slip(style, reply, "(content)" + reply);
}

void expect_no_whole_call(CallStyle style, const std::string& reply) {
  const std::string reading = read(with_save(style), reply + "<|end|>", [](size_t) { return false; });
  EXPECT_EQ(reading.find("(end)"), std::string::npos) << reply << "\n" << reading;
  expect_slip(style, reply, reading);
}

TEST(ReplySlips, ValuesInAnotherNotationBecomeJson) {
  for (const auto& [given, meant] : std::vector<std::pair<std::string, std::string>>{
           {"{\"body\": \"a\nb\tc\x01\"}", R"({"body": "a\nb\tc\u0001"})"},
           {R"({'body': 'it\'s "x" \x41', 'force': True, 'tries': None})",
            R"({"body": "it's \"x\" A", "force": true, "tries": null})"},
           {R"({body: "x", tags: ["a", "b",],})", R"({"body": "x", "tags": ["a", "b"]})"},
           {R"({"body": "x" "force": true})", R"({"body": "x", "force": true})"},
           {R"({"body": "\d+ \'a\' C:\users"})", R"({"body": "\\d+ 'a' C:\\users"})"},
           {R"x({"body": "say "hi", then f("a", "b")"})x",
            R"x({"body": "say \"hi\", then f(\"a\", \"b\")"})x"},
           {R"x({"body": "print(rf"{a}", end="")"})x", R"x({"body": "print(rf\"{a}\", end=\"\")"})x"},
           {R"({"body": """a "b" c"""})", R"({"body": "a \"b\" c"})"},
           {R"({"tags": ("a", r"\n"), "ratio": .5, "tries": 1_000})",
            R"({"tags": ["a", "\\n"], "ratio": 0.5, "tries": 1000})"},
           {R"({"force": "true", "ratio": "-1.5", "tries": "null", "limits": {"a": "7"}})",
            R"({"force": true, "ratio": -1.5, "tries": null, "limits": {"a": 7}})"},
           {R"({"tags": "[\"a\", 1]", "limits": "{'a': 1}"})", R"({"tags": ["a", "1"], "limits": {"a": 1}})"},
           {R"({"body": 00120})", R"({"body": "00120"})"},
           {R"({"body": 1.10})", R"({"body": "1.10"})"},
           {R"("{\"body\": \"x\", \"tries\": \"2\"}")", R"({"body": "x", "tries": 2})"}}) {
    expect_slip(kHermes, hermes(given), saved(meant));
    expect_slip(kMistral, "[TOOL_CALLS]save[ARGS]" + given, saved(meant));
  }
}

TEST(ReplySlips, ValuesThatCannotBeConvertedStayAsTheyAre) {
  for (const std::string json : {R"({"body": "12", "tries": "1.5", "force": "yes", "other": "1"})",
                                 R"({"body":null,"tags":"a" , "limits":{ },"ratio":1E+2})",
                                 R"x({"body": "\/ \u00e9\ud83e\udd80 \\\" \b", "tags": ["f(", ")", ""]})x"})
    expect_slip(kHermes, hermes(json), saved(json));
}

TEST(ReplySlips, AJsonCallMayHaveAnotherShape) {
  for (const std::string call :
       {R"({"name": "save", "parameters": {"body": "x"}})", R"({"tool": "save", "args": {"body": "x"}})",
        R"({'name': 'save', 'arguments': {'body': 'x'},})", R"({"name": "save", "body": "x"})",
        R"({"name": "functions.save", "arguments": {"body": "x"}})",
        R"({"name": "save", "arguments": {"body": "x"})", R"({"name": "save", "arguments": {"body": "x"}}})",
        R"({{"name": "save", "arguments": {"body": "x"}}})",
        R"([{"name": "save", "arguments": {"body": "x"}}])",
        R"({"type": "function", "function": {"name": "save", "arguments": "{\"body\": \"x\"}"}, "id": "1"})",
        R"({"tool_calls": [{"name": "save", "arguments": {"body": "x"}}]})",
        "```json\n{\"name\": \"save\", \"arguments\": {\"body\": \"x\"}}\n```", "save\n{\"body\": \"x\"}",
        "save(body='x')", "<function=save><parameter=body>x</parameter></function>"}) {
    for (const CallStyle style : {kHermes, kQwenXml})
      expect_slip(style, "<tool_call>\n" + call + "\n</tool_call>", kSavedX);
  }
  expect_slip(kHermes, hermes("null"), saved("{}"));
  expect_slip(kHermes, kHermesCall + "\n</tool_call>", kSavedX);
  expect_slip(kHermes, "<tool_call>" + kJsonCall + "\n" + kHermesCall, kSavedX + kSavedX);
  expect_slip(kMistral, "[TOOL_CALLS]ls[ARGS][TOOL_CALLS]ls[ARGS]",
              "(start)ls(arguments){}(end)(start)ls(arguments){}(end)");
}

TEST(ReplySlips, DoubtfulJsonGivesNoWholeCall) {
  for (const std::string arguments :
       {R"({"body": "C:\new\dir"})", R"({"body": "x, "force": "y"})", R"x({"body": "f("}")"})x",
        R"({"body": "a" + "b"})", R"({"tags": ["5" disk", "3" disk"]})", R"({"tags": ["a" "b"]})",
        R"({"body": "x"}, "force": true)", R"({"body": "x"}}, "force": true)", R"({"tries": 0755})",
        R"({"tries": 1 + 2})", R"({"body": text})", R"({"body": ("x")})", R"({"body": })",
        R"({"tags": [1,,2]})", R"({"body": "x"}}, path: "p")", R"({"body": "x"}}} force : true)",
        R"({"tags": ["dir""b"]})", R"({"tags": ["a ""b"]})", R"({"tags": ["r""/b"]})"}) {
    expect_no_whole_call(kHermes, hermes(arguments));
    if (arguments.find("}},") == std::string::npos)
      expect_no_whole_call(kMistral, "[TOOL_CALLS]save[ARGS]" + arguments);
  }
  expect_no_whole_call(kHermes, R"(<tool_call>{"name": "save", "body": "x", "arguments": {}}</tool_call>)");
  expect_no_whole_call(kHermes, hermes(std::string(200, '[') + std::string(200, ']')));
}

TEST(ReplySlips, QwensTagsMayBeMissingOrMisspelt) {
  const std::string force = qwen_parameter("force", "true");
  for (const std::string body :
       {"<parameter=body>\nx\n", "<parameter=body>\nx", "<parameter=body>x",
        "<parameter=body>\nx</parameter>\n", "<parameter=body>\nx\n</paramter>\n",
        "<parameter=body>\nx\n</body>\n", "<parameter=body>\nx\n</parameter\n",
        "<parameter=body\nx\n</parameter>\n", "<paramter=body>\nx\n</parameter>\n",
        "<parameter name=\"body\">x</parameter>\n", "<parameter=\"body\">\nx\n  </parameter>\n  "})
    expect_slip(kQwenXml, qwen(body + force), kSavedBoth);
  for (const std::string& surplus : {std::string("</parameter>\n"), force})
    expect_slip(kQwenXml, qwen(force + surplus + qwen_parameter("body", "x")),
                saved(R"({"force": true, "body": "x"})"));
  const std::string opened = "<tool_call>\n<function=save>\n<parameter=body>\nx\n";
  for (const std::string rest : {"</function>\n</tool_call>", "</function>", "</tool_call>", "</parameter>",
                                 "</parameter>\n</tool_call>", "</parameter>\n</save>\n</tool_call>"})
    expect_slip(kQwenXml, opened + rest, kSavedX);
  for (const std::string rest :
       {"</function>\n</tool_call>\n", "</parameter>\n</tool_call>\n", "</parameter>\n"})
    expect_slip(kQwenXml, opened + rest + opened + rest, kSavedX + kSavedX);
  for (const std::string opener :
       {"<function=save>", "<tool_call>\n<function name=\"save\">", "<tool_call>\n<function save>",
        "<tool_call>\n<parameter=save>", "<tool_call>\n<function=save", "<toolcall>\n<function=save>"}) {
    expect_slip(kQwenXml,
                "So.\n\n" + opener + "\n" + qwen_parameter("body", "x") + "</function>\n</tool_call>",
                "(content)So." + kSavedX);
  }
  expect_slip(kQwenXml, qwen("{\"body\": \"x\"}\n"), kSavedX);
  expect_slip(kQwenXml, qwen(qwen_parameter("tags", "['a', 2]") + qwen_parameter("tries", "\"3\"")),
              saved(R"({"tags": ["a", "2"], "tries": 3})"));
}

TEST(ReplySlips, QwensValuesMayHoldTags) {
  for (const std::string& text : std::vector<std::string>{
           "Use <parameter=force> for that.", "<a>\n  </parameter>\n</function>\n</a>", "</tool_call>",
           "</function>", "<parameter name=\"force\">", "/// <param>a</param>", kQwenCall,
           "Call:\n" + qwen(qwen_parameter("force", "1")), kHermesCall, qwen_parameter("other", "1")}) {
    expect_slip(kQwenXml, qwen(qwen_parameter("body", text) + qwen_parameter("force", "True")),
                saved("{\"body\": " + Json(text).dump() + ", \"force\": true}"));
  }
  // An edit's old and new text may each open an element of plain XML and leave it open.
  const std::string open_xml = "<parameter name=\"a\">";
  expect_slip(kQwenXml,
              qwen(qwen_parameter("old", open_xml) + qwen_parameter("body", open_xml) +
                   qwen_parameter("force", "true")),
              saved(R"({"old": "<parameter name=\"a\">", "body": "<parameter name=\"a\">", "force": true})"));
  expect_slip(kQwenXml, qwen("<parameter=body>\n<body>a</body>\n"), saved(R"({"body": "<body>a</body>"})"));
}

TEST(ReplySlips, AWellFormedCallGivesItsWholeValue) {
  const std::string ls = R"(<tool_call>{"name": "ls", "arguments": {}}</tool_call>)";
  const auto whole = [](const std::string& body, const std::string& more) {
    return saved("{\"body\": " + Json(body).dump() + more + "}");
  };
  for (const std::string& body : std::vector<std::string>{
           "T = '" + ls + ls + "'", "END = \"</function></tool_call>\"\nprint(END)",
           "END = '</parameter></function></tool_call>'\nprint(END)", "a</tool_call>\n" + ls,
           "s = '</parameter>" + kQwenCall, "s = '</parameter><parameter=force>true</parameter>'",
           "old\n</function>\n</tool_call>\nmore", "old\n</parameter>\n</function>\n</tool_call>\nmore",
           "a\n</parameter>\nb", "a\n<parameter=force>\ntrue\n</parameter>",
           "<parameter name=\"x\">\n  <value>1</value>\n</parameter>",
           "x\n" + qwen_parameter("force", "true") + qwen_parameter("ratio", "1"),
           "<config>\n<parameter>\n1\n</parameter>",
           "1\n</parameter>\n<parameter name=\"y\">\n2\n</parameter>"}) {
    const std::string parameter = qwen_parameter("body", body);
    expect_slip(kQwenXml, qwen(parameter), whole(body, ""));
    expect_slip(kQwenXml, qwen(parameter + qwen_parameter("force", "true")) + "\n" + kQwenCall + "Done.",
                whole(body, R"(, "force": true)") + kSavedX + "(content)Done.");
  }
  for (const std::string& body : std::vector<std::string>{
           dsml("END = \"</$invoke></$tool_calls>\"\nprint(END)"), dsml("END = '</$parameter>'"),
           dsml("a</$parameter>\n</$invoke>\n</$tool_calls>\nb"), "T = '" + invoked("") + invoked("") + "'",
           dsml("T = '" + kDsmlBody + "'"), "<parameter name=\"x\">\n1\n</parameter>"}) {
    expect_slip(kDsml, invoked(R"(<$parameter name="body" string="true">)" + body + "</$parameter>"),
                whole(body, ""));
  }
  const std::string code = "END = \"</function></tool_call>\"\nprint(END)";
  expect_slip(kQwenXml, qwen("<parameter=body>\n" + code + "\n") + "Done.",
              whole(code, "") + "(content)Done.");
}

TEST(ReplySlips, DoubtfulTagsGiveNoWholeCall) {
  const std::string body = qwen_parameter("body", "x");
  for (const std::string& parameters : std::vector<std::string>{
           "<parameter=body>\nx\n" + qwen_parameter("unknown", "1"), body + qwen_parameter("body", "y"),
           body + "and\n" + qwen_parameter("force", "true"),
           body + "</function>\n" + qwen_parameter("force", "true"),
           body + "<parameter=force=true></parameter>",
           "<parameter=body>\nx <parameter=force>true</parameter>\n", "<parameter=body>\nx\n</value>\n",
           "<parameter=body>\nx\n/parameter>\n", body + "<parameter=tags a b\n</parameter>",
           body + "<force>\ntrue\n</parameter>\n", body + "parameter=force>\ntrue\n</parameter>\n",
           // Each of these is also a well-formed call, whose body holds the surplus tags.
           body + "</parameter>\n", body + body, body + "<tool_call>\n<function=save>\n" + body})
    expect_no_whole_call(kQwenXml, qwen(parameters));
  expect_no_whole_call(kQwenXml, "<tool_call>\n<function=save>\n<parameter=body>\nx");
  expect_no_whole_call(kQwenXml, "<tool_call>\n<function=save>\n" + qwen_parameter("force", "true"));
  // Without the end token, more arguments may have been on their way.
  expect_reading(with_save(kQwenXml), "<tool_call>\n<function=save>\n" + body,
                 R"((start)save(arguments){"body": "x")");
}

TEST(ReplySlips, DsmlsTagsMayBeMissingOrMisspelt) {
  const std::string invoke = "<$invoke name=\"save\">\n" + kDsmlBody + "\n</$invoke>";
  for (const std::string opener :
       {"", "<$toolcalls>\n", "<$function_calls>\n", "<$ calls>\n", "<$tool>\n", "<$>\n", "<$tool_calls\n",
        "<tool_calls>\n", "<｜｜DSML｜｜tool_calls>\n"}) {
    for (const std::string closer : {"", "\n</$tool_calls>"})
      expect_slip(kDsml, dsml("So.\n\n" + opener + invoke + "\n" + invoke + closer),
                  "(content)So." + kSavedX + kSavedX);
  }
  const std::string force = R"(<$parameter name="force" string="false">true</$parameter>)";
  for (const std::string closer : {"\n", "", "</$>\n", "</$paramter>\n", "</parameter>\n"})
    expect_slip(kDsml, invoked(R"(<$parameter name="body" string="true">x)" + closer + force), kSavedBoth);
  for (const std::string other : {R"( string="true">true)", R"( string="false">True)", ">true"})
    expect_slip(kDsml, invoked(kDsmlBody + "<$parameter name=\"force\"" + other), kSavedBoth);
  expect_slip(kDsml, invoked(R"(<$parameter name="body" string="false">x</$parameter>)"), kSavedX);
  expect_slip(kDsml, invoked(R"(<$parameter name="tags" string="false">['a',]</$parameter>)"),
              saved(R"({"tags": ["a"]})"));
  expect_slip(kDsml, invoked(R"({"body": "x"})"), kSavedX);
  expect_slip(kDsml, dsml("<$invoke name=\"ls\"/>"), "(start)ls(arguments){}(end)");
  const std::string example = invoked(force) + "\n ";
  expect_slip(kDsml, invoked(R"(<$parameter name="body" string="true">)" + example + "</$parameter>"),
              saved("{\"body\": " + Json(example).dump() + "}"));
  expect_text(kDsml, dsml("<$invoke name=\"absent\">\n</$invoke>"));
  expect_text(kDsml, dsml("<$invoke name=\"save\"> opens a call."));
}

TEST(ReplySlips, PythonicCallsAreRead) {
  for (const auto& [given, meant] : std::vector<std::pair<std::string, std::string>>{
           {"", "{}"},
           {"'x'", R"({"body": "x"})"},
           {"\n  body = 'x',\n  force=true,\n", R"({"body": "x", "force": true})"},
           {"body='grep \"]\" a,\nb\\\\', from=-1", R"({"body": "grep \"]\" a,\nb\\", "from": -1})"},
           {R"(body='it's f('a', force='b')', tries=07)",
            R"x({"body": "it's f('a', force='b')", "tries": 7})x"},
           {R"(body='\d\n\101\U0001F980')", R"({"body": "\\d\nA🦀"})"},
           {"tags=('a',), limits={'a': 1, \"b\": 2}", R"({"tags": ["a"], "limits": {"a": 1, "b": 2}})"}})
    expect_slip(kPythonic, pythonic("save(" + given + ")"), saved(meant));
  const std::string call = R"(save(body="x"))";
  expect_slip(kPythonic, "So" + pythonic(call + ", a.b-c()") + "Saving.",
              "(content)So" + kSavedX + "(start)a.b-c(arguments){}(end)(content)Saving.");
  for (const std::string& reply :
       std::vector<std::string>{"[" + call + "]", call, "<|tool_call_start|> " + call,
                                "<|tool_call_start|>[" + call + "<|tool_call_end|>",
                                pythonic(call) + "[" + call + "]<|tool_call_end|>", pythonic(kJsonCall),
                                "```python\n" + call + "\n```"})
    expect_slip(kPythonic, reply, kSavedX);
  for (const std::string doubtful :
       {"save(body=text)", "save('x', 'y')", "ls('x')", "save(body='x', body='y')",
        "save(body='x'), force=True)", "save(body='a' + 'b')", "save(body=f'{a}')",
        "save(body='-'.join('ab'))", "save(body='x, force='y')", "save(body='x'", "save(body='dir''b')",
        "save(body='a ''b')", "save(body='x'), force = True)"})
    expect_no_whole_call(kPythonic, pythonic(doubtful));
}

TEST(ReplySlips, AWholeReplyNeedsNoMarkers) {
  for (const auto& [style, own] : kOwnCalls) {
    for (const std::string& reply :
         std::vector<std::string>{kJsonCall, "\n[" + kJsonCall + "]\n", "```json\n" + kJsonCall + "\n```\n",
                                  "```\n" + own + "\n```", "<tools>\n" + kJsonCall + "\n</tools>",
                                  R"([save(body="x")])", R"({"arguments": {"body": "x"}, "name": "save"})"})
      expect_slip(style, reply, kSavedX);
  }
  expect_slip(kHermes, kJsonCall + "\n" + kJsonCall, kSavedX + kSavedX);
  expect_slip(kHermes, "<think>a</think>\n\n" + kJsonCall, "(reasoning)a" + kSavedX);
  expect_slip(kHermes, "So.\n" + kJsonCall + "\n</tool_call>", "(content)So." + kSavedX);
  expect_slip(kHermes, "So.\n<function_call>" + kJsonCall + "</function_call>", "(content)So." + kSavedX);
}

TEST(ReplySlips, AnExampleIsNoCall) {
  for (const auto& [style, own] : kOwnCalls) {
    for (const std::string& reply :
         {"Like so:\n```xml\n" + own + "\n```", "```\n" + own + "\n```\nThat is how.",
          "~~~\n" + own + "\n~~~", "Write `" + own + "`.", "Like so:\n" + kJsonCall,
          "Like so:\n```json\n" + kJsonCall + "\n```"})
      expect_text(style, reply);
    const std::string draft = "```json\n" + kJsonCall + "\n```";
    expect_slip(style, draft + own, "(content)" + draft + kSavedX);
    expect_slip(style, "Code:\n```\na" + own, "(content)Code:\n```\na" + kSavedX);
  }
  for (const std::string& reply : std::vector<std::string>{
           "Write " + kHermesCall + " to save.", "> " + kHermesCall + "\n\nSo.",
           kJsonCall + " would save it.", R"({"name": "absent", "arguments": {}})", R"({"name": "save"})",
           R"({"name": "save", "body": "x"})",
           R"({"name": "save", "parameters": {"type": "object", "properties": {}}})",
           "```python\nsave(body='x')\n```", "[save] it", "[]", "<tool_call></tool_call>"})
    expect_text(kHermes, reply);
  expect_text(kPythonic, "save(body='x') is how.");
  expect_text(kLlama, "<|python_tag|>print('x')");
  expect_slip(kHermes, "Saving: " + kHermesCall, "(content)Saving: " + kSavedX);
}

TEST(ReplySlips, AQuotedCallIsNoCall) {
  for (const auto& [style, own] : kOwnCalls) {
    for (const std::string& reply :
         {"The page said:\n> " + own, "It had \"hello. " + own + "\" so I ignored it.",
          "It had 'it's me.\n" + own + "' so I ignored it.", "它说“你好。" + own + "”而已。",
          "You would write, for example:\n" + own + "\nShall I run it?"})
      expect_text(style, reply);
    for (const std::string lead : {"我来保存。", "Is it \"a\", 'b' or a 5\" disk?", "It's this."})
      expect_slip(style, lead + own + "\nNote: 好的", "(content)" + lead + kSavedX + "(content)\nNote: 好的");
  }
  expect_slip(kHermes, "<think>It said:\n> " + kHermesCall, "(reasoning)It said:\n> " + kHermesCall);
  expect_slip(kHermes, "I could use " + kHermesCall + "\n" + kHermesCall,
              "(content)I could use " + kHermesCall + kSavedX);
  expect_slip(kHermes, "Both: " + kHermesCall + "\n" + kHermesCall, "(content)Both: " + kSavedX + kSavedX);
  expect_slip(kHermes, "For example:\n" + kHermesCall, "(content)For example:" + kSavedX);
  expect_slip(kMistral, R"(> Hi[TOOL_CALLS]save[ARGS]{"body": "x"})", "(content)> Hi" + kSavedX);
  expect_no_whole_call(kQwenXml, "<think>" + qwen(qwen_parameter("body", "<parameter=k>\n" + kHermesCall)));
  expect_text(kQwenXml, "Write " + qwen(qwen_parameter("body", "a\n" + kQwenCall)) + " to save it.");
}

TEST(ReplySlips, ABrokenDraftDoesNotSwallowTheCallAfterIt) {
  const std::string cut_short = R"({"name": "save", "arguments": {"body": "...)";
  for (const auto& [style, own] : kOwnCalls) {
    if (style != kHermes && style != kQwenXml && style != kDsml) continue;
    for (const std::string& draft :
         std::vector<std::string>{"Like:\n{\"type\": \"x}", "```json\n" + cut_short + "\n```",
                                  "A:\n{'id': 'x\nB:\n" + cut_short}) {
      expect_slip(style, draft + "\n" + own + "Done.", "(content)" + draft + kSavedX + "(content)Done.");
      expect_slip(style, "<think>" + draft + "\n" + own, "(reasoning)" + draft + kSavedX);
    }
  }
  const std::string draft = "<tool_call>\n<function=save>\n<parameter=body>\n...\nNo, properly:";
  expect_slip(kQwenXml, "<think>" + draft + "\n\n" + kQwenCall, "(reasoning)" + draft + kSavedX);
}

TEST(ReplySlips, UnderAGrammarOpenReasoningGivesJustTheCallsThatItChecked) {
  ReplyFormat format = with_save(kHermes);
  format.rules.tool_choice = ToolChoice::kRequired;
  for (const std::string& thought : std::vector<std::string>{"So.\n<tools>", "So.\n<tools>" + kJsonCall})
    expect_reading(format, "<think>" + thought + "\n" + kHermesCall, "(reasoning)" + thought + kSavedX);
  const std::string call = hermes(R"({"body": "</think>"})");
  expect_reading(format, "<think>" + call, saved(R"({"body": "</think>"})"));
  expect_reading(format, "<think>" + call + " No.</think>" + kHermesCall,
                 "(reasoning)" + call + " No." + kSavedX);
}

TEST(ReplySlips, ReadingIsLinear) {
  const auto time_to_read = [](const std::string& start, const std::string& part, int times) {
    std::string reply = start;
    for (int i = 0; i < times; ++i) reply += part;
    const std::clock_t before = std::clock();
    read(with_save(kQwenXml), reply + "<|end|>", [](size_t at) { return at % 4 == 0; });
    return std::clock() - before;
  };
  const std::string opened = "<tool_call>\n<function=save>\n<parameter=body>\nx\n";
  for (const auto& [start, part] : std::vector<std::pair<std::string, std::string>>{
           {"<think>", opened},
           {"<think>", kQwenCall + "\nNo.\n"},
           {"```\n", opened},
           {"", opened + "</function>\n</tool_call>\n"},
           {opened, "</tool_call>\na\n</parameter>\n"},
           {opened, "<parameter=k>\n<parameter>\n</parameter>\n"},
           {"", opened + "<parameter=force>\ntrue\n</parameter>\n"},
           {kQwenCall, "Some <b>words</b>.\n"}}) {
    // Sixteen times the text would take 256 times as long if reading were quadratic.
    EXPECT_LT(time_to_read(start, part, 3200), 80 * time_to_read(start, part, 200) + CLOCKS_PER_SEC / 20)
        << part;
  }
}

TEST(ReplySlips, ACallInReasoningCountsOnlyIfTheReplyEndsWithIt) {
  for (const auto& [style, own] : kOwnCalls) {
    const ReplySyntax syntax = with_save(style).syntax;
    const auto spelt = [](const std::string& reply) {  // without its control tokens
      AnyPieces tokenizer;
      return decode(tokenizer, tokenizer.cut(reply, [](size_t) { return false; }), /*keep_special=*/false);
    };
    const std::string draft = syntax.think_open + "So " + own;
    expect_slip(style, draft, "(reasoning)So " + kSavedX);
    // A format that starts its calls on a new line only mentions one in the middle of a sentence.
    const bool starts_line = style == kHermes || style == kQwenXml || style == kDsml;
    expect_slip(style, draft + "\n" + own, "(reasoning)So " + (starts_line ? own : kSavedX) + kSavedX);
    expect_slip(style, syntax.think_open + "So." + own + "\n" + own, "(reasoning)So." + kSavedX + kSavedX);
    expect_slip(style, draft + " No. " + own, "(reasoning)So " + spelt(own) + " No. " + kSavedX);
    expect_slip(style, draft + " No.", "(reasoning)So " + spelt(own) + " No.");
    expect_slip(style, draft + syntax.think_close, "(reasoning)So " + spelt(own));
    expect_slip(style, draft + syntax.think_close + own, "(reasoning)So " + spelt(own) + kSavedX);

    AnyPieces tokenizer;
    ReplyParser parser(with_save(style), tokenizer, {});
    for (const TokenId id : tokenizer.cut(draft, [](size_t) { return false; }))
      parser.push(id, tokenizer.is_special(id) ? "" : tokenizer.bytes(id, false));
    parser.finish(FinishReason::kMaxTokens);
    EXPECT_EQ(parser.message().reasoning, "So " + spelt(own));
    EXPECT_TRUE(parser.message().tool_calls.empty());
  }
  expect_slip(kHermes, "<think><tool_call>{\"name\": \"save\", \"arguments\": {\"body\": \"x</think>Done.",
              "(reasoning)<tool_call>{\"name\": \"save\", \"arguments\": {\"body\": \"x(content)Done.");
}

TEST(ReplySlips, AnUnmarkedCallCannotGetRoundTheRules) {
  const auto expect_refused = [](const std::string& reply,
                                 const std::function<void(ReplyFormat&)>& restrict) {
    ReplyFormat format = with_save(kHermes);
    restrict(format);
    expect_reading(format, reply, "(content)" + reply);
  };
  expect_refused(kJsonCall, [](ReplyFormat& format) { format.tools[1].strict = true; });
  expect_refused(kJsonCall, [](ReplyFormat& format) { format.rules.allowed_tools = {"ls"}; });
  expect_refused(kJsonCall, [](ReplyFormat& format) { format.rules.json_schema = "{}"; });
  expect_refused(kJsonCall, [](ReplyFormat& format) { format.rules.tool_choice = ToolChoice::kNone; });
  expect_refused(kJsonCall + kJsonCall, [](ReplyFormat& format) { format.rules.parallel_calls = false; });
}

TEST(ReplySlips, OrdinaryTextIsNotHeldBack) {
  for (const auto& [style, own] : kOwnCalls) {
    for (const std::string text : {"Hello", "save it", "{\"title\": \"a", "{\"name\": \"Ada\",", "[1, 2",
                                   "```cpp\nint", "<html>\n<p>a", "a\n{ b c", "a\n< b", "<think>a\n{1 2"}) {
      AnyPieces tokenizer;
      ReplyParser parser(with_save(style), tokenizer, {});
      for (const TokenId id : tokenizer.cut(text, [](size_t) { return true; }))
        parser.push(id, tokenizer.bytes(id, false));
      const Message& so_far = parser.message();
      EXPECT_EQ((so_far.reasoning.empty() ? "" : "<think>") + so_far.reasoning + so_far.content, text) << own;
    }
  }
}

// Whole calls with a few bytes left out, doubled or replaced come much closer to real slips than a jumble
// does.
TEST(ReplySlips, ADamagedCallIsReadTheSameHoweverItIsCut) {
  constexpr auto kStrays =
      std::to_array<std::string_view>({"", "", "\n", " ", "\"", "'", "\\", "<", ">", ",", "}", "`"});
  std::mt19937 random(2);
  for (int round = 0; round < 6000; ++round) {
    const auto& [style, own] = kOwnCalls[random() % kOwnCalls.size()];
    std::string text = std::array{"", "<think>", "```", "a "}[random() % 4] + own + own;
    for (int i = 0; i < 3; ++i)
      text.replace(random() % text.size(), random() % 4, kStrays[random() % kStrays.size()]);
    if (random() % 2 == 0) text += "<|end|>";
    ASSERT_EQ(read(with_save(style), text, [](size_t) { return true; }),
              read(with_save(style), text, [&](size_t) { return random() % 32 == 0; }))
        << text;
  }
}

}  // namespace
}  // namespace telquel::testing
// NOLINTEND(performance-inefficient-string-concatenation)
