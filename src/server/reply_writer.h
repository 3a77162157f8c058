#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "server/failure.h"
#include "server/json_text.h"
#include "server/reply.h"

namespace telquel::server {

// One protocol's way of spelling a Reply: whole, or as a server-sent event for each change. Both come from
// the same Reply, so they cannot differ. Each function is called after the change that it tells of, which is
// in the reply's last choice and last part.
class ReplyWriter {
 public:
  virtual ~ReplyWriter() = default;

  virtual JsonText whole(const Reply& reply) const = 0;

  virtual void begin(const Reply& /*reply*/) {}
  virtual void begin_choice(const Reply& /*reply*/) {}
  virtual void begin_part(const Reply& /*reply*/) {}
  virtual void extend_part(const Reply& reply, std::string_view text) = 0;
  virtual void end_part(const Reply& /*reply*/) {}
  virtual void end_choice(const Reply& /*reply*/) {}
  virtual void end(const Reply& reply) = 0;

  // A real event that changes nothing: clients ignore comments, or choke on them.
  virtual void keep_alive(const Reply& reply) = 0;
  virtual void fail(const Reply& reply, const Failure& failure) = 0;
  // Whether the protocol's clients look for an overflow in the stream rather than in the status.
  virtual bool streams_overflow() const { return false; }

  std::string take_events() { return std::exchange(events_, {}); }

 protected:
  void emit(std::string_view data) { events_.append("data: ").append(data).append("\n\n"); }

  // An event that is named, and has its name as the "type" of its object.
  void emit(std::string_view name, JsonText members) {
    events_.append("event: ").append(name).append("\n");
    emit(members.set("type", name).text());
  }

 private:
  std::string events_;
};

}  // namespace telquel::server
