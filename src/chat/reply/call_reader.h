#pragma once

#include <memory>
#include <optional>

#include "chat/reply/call_markup.h"
#include "chat/reply/reply_builder.h"
#include "chat/reply/value_reader.h"

namespace telquel {

// What the readers of one reply share.
struct Reading {
  ReplyBuilder reply;
  ReplyFormat format;
  Markers markers;
  CallMarkup markup;
  ReplyText text;
  // Once the text has ended and a reader has asked: where its last well-formed call in tags ends, or 0.
  std::optional<size_t> last_call_end;
};

// Which tools a piece of markup may call. The less it looks like the format's own markup, the fewer.
enum class Callable {
  kAny,
  kOffered,
  // No constraint has seen this markup as a call, so it may call only what the request's rules leave free.
  kUnconstrained,
};

// Reads one call.
class CallReader {
 public:
  struct Setting {
    Reading& reading;
    ReplyBuilder& reply;  // where the call is reported: the real reply, or a trial's scratch copy
    Callable callable;
    bool is_tagged;  // a marker or a tag has announced the call
  };

  virtual ~CallReader() = default;

  // Gives Step::kDone for a whole call, and never Step::kOn.
  Step read();

  // Whether the call has been reported, whole or not.
  bool has_started() const { return has_started_; }

 protected:
  explicit CallReader(const Setting& setting)
      : setting_(setting), text_(setting.reading.text), reply_(setting.reply) {}

  virtual Step step() = 0;

  // Returns false if the tool may not be called.
  bool choose_tool(std::string_view name);
  const Json& parameters() const;
  bool declares(std::string_view key) const;

  void start_call(std::string_view id = {});
  Step stream_arguments(ValueReader& reader);
  // Fails if what follows shows that a bracket or a quote closed the arguments too early.
  Step end_call();

  Setting setting_;
  ReplyText& text_;
  ReplyBuilder& reply_;
  std::string name_;

 private:
  const Tool* tool_ = nullptr;
  bool has_started_ = false;
};

// {"name": ..., "arguments": ...}
std::unique_ptr<CallReader> make_json_call_reader(const CallReader::Setting& setting);

// A bare name and its arguments: Mistral's name[ARGS]{...}, or Python's name(key=value).
std::unique_ptr<CallReader> make_named_call_reader(const CallReader::Setting& setting);

// DSML and Qwen's XML, which have a tag for each argument.
std::unique_ptr<CallReader> make_tag_call_reader(const CallReader::Setting& setting);

}  // namespace telquel
