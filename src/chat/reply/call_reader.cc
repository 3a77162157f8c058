#include "chat/reply/call_reader.h"

namespace telquel {

bool CallReader::read() {
  Step last = Step::kOn;
  while (last == Step::kOn) last = step();
  if (last == Step::kWait && reading_.text.ended()) last = give_up();
  return last == Step::kDone;
}

CallReader::Step CallReader::give_up() {
  reading_.reply.add_content(reading_.text.since(reported_));
  return Step::kDone;
}

CallReader::Step CallReader::expect(std::string_view literal) {
  const ReplyText::Found found = reading_.text.take(literal);
  if (found == ReplyText::Found::kNo) return give_up();
  return found == ReplyText::Found::kYes ? Step::kOn : Step::kWait;
}

}  // namespace telquel
