#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "base/json/json.h"
#include "server/failure.h"
#include "server/reply.h"

namespace telquel::server {

// Serialises a Reply in one API's format: whole, or as a server-sent event (SSE) for each change. Both forms
// come from the same Reply, so they cannot differ. Each streaming function is called after the change that it
// reports, which is always in the last part of the reply's last choice.
class ReplyWriter {
 public:
  virtual ~ReplyWriter() = default;

  virtual Json whole(const Reply& reply) const = 0;

  virtual void begin(const Reply& /*reply*/) {}
  virtual void begin_choice(const Reply& /*reply*/) {}
  virtual void begin_part(const Reply& /*reply*/) {}
  virtual void extend_part(const Reply& reply, std::string_view text) = 0;
  virtual void end_part(const Reply& /*reply*/) {}
  virtual void end_choice(const Reply& /*reply*/) {}
  virtual void end(const Reply& reply) = 0;

  // Emits a normal event that changes nothing, rather than an SSE comment, which clients ignore or fail on.
  virtual void keep_alive(const Reply& reply) = 0;
  virtual void fail(const Reply& reply, const Failure& failure) = 0;
  // Whether the API's clients expect a context overflow as an event in the stream, not as an HTTP status.
  virtual bool streams_overflow() const { return false; }

  std::string take_events() { return std::exchange(events_, {}); }

 protected:
  void emit(std::string_view data) { events_.append("data: ").append(data).append("\n\n"); }

  // Emits a named event, and repeats the name as the "type" of its object.
  void emit(std::string_view name, Json members) {
    events_.append("event: ").append(name).append("\n");
    emit(members.set("type", name).dump(Json::kCompact));
  }

 private:
  std::string events_;
};

}  // namespace telquel::server
