#pragma once

#include <span>
#include <string_view>

#include "engine/request.h"
#include "server/reply_writer.h"

namespace telquel::server {

// Builds one choice of a reply from generated tokens. The constructor appends the choice to `reply`. Each
// change is reported to `stream`, unless that is null.
class Transcript {
 public:
  Transcript(Reply& reply, ReplyWriter* stream);

  // Starts the choice with the prompt, for `echo`. `logprobs` is null, or has an entry for each prompt token
  // but the first.
  void echo(std::string_view text, std::span<const TokenId> ids, const std::vector<Logprobs>* logprobs);
  void add(OutputToken token);
  void finish(FinishReason reason, std::string stop_string);

 private:
  Choice& choice() { return reply_.choices.back(); }
  bool is_in(Part::Kind kind) { return part_is_open_ && choice().parts.back().kind == kind; }

  void apply(std::span<const ReplyEvent> events);
  void begin_part(Part part);
  void extend(Part::Kind kind, std::string_view text);
  void end_part();

  Reply& reply_;
  ReplyWriter* stream_;
  bool part_is_open_ = false;
  int64_t characters_ = 0;
};

}  // namespace telquel::server
