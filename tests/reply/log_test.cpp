// One log, read through the cursors of several replies.
#include "base/access.hpp"
#include "reply/reply_impl.hpp"
#include "support/test.hpp"

namespace drywood {
namespace {

struct SharedLog {
  Reply subscribe() const {
    GenerateOptions options;
    const auto reply = make_reply(registry, options);
    REQUIRE(registry->admit(*reply, 10));
    REQUIRE(log->subscribe(*reply));
    return Access::make<Reply>(reply);
  }
  void add(Token token, std::string_view text) const {
    const Output output{token, -static_cast<float>(token)};
    log->append(&output, text);
  }

  std::shared_ptr<ReplyRegistry> registry = std::make_shared<ReplyRegistry>(false, nullptr);
  std::shared_ptr<ReplyLog> log = std::make_shared<ReplyLog>(registry);

  ~SharedLog() { registry->take_ended(); }
};

std::string events_of(const Reply& reply) {
  std::string all;
  for (std::size_t index = 0; const auto event = reply.event(index, Milliseconds(0)); ++index) {
    if (event->kind == ReplyEvent::Kind::end) return all + ".";
    all += event->kind == ReplyEvent::Kind::text
               ? std::string(event->text)
               : format_text("[{} {}]", event->token, event->logprob);
  }
  return all;
}

TEST_CASE("text is stored once, and what was read stays valid while the reply grows") {
  const SharedLog shared;
  Reply reply = shared.subscribe();
  std::vector<std::string_view> pieces;
  for (char letter = 'a'; letter <= 'z'; ++letter) {
    shared.log->append(nullptr, std::string(10, letter));
    pieces.push_back(reply.poll());
  }
  shared.log->succeed(Finish::length, 0);
  std::string joined;
  for (const std::string_view piece : pieces) joined += piece;
  CHECK(joined.size() == 260);
  CHECK(joined == reply.wait().text);
  CHECK(pieces.back().data() == reply.wait().text.data() + 250);
}

TEST_CASE("events can be read again from any index, beside the text") {
  const SharedLog shared;
  Reply reply = shared.subscribe();
  shared.log->begin(3, 0, 1, true);
  shared.add(1, "");
  shared.add(2, "Oak");
  CHECK(reply.poll() == "Oak");
  CHECK(events_of(reply) == "[1 -1][2 -2]Oak");
  CHECK_FALSE(reply.event(SIZE_MAX, Milliseconds(1)));
  shared.add(3, " tree");
  shared.log->succeed(Finish::stop, 0);
  CHECK(events_of(reply) == "[1 -1][2 -2]Oak[3 -3] tree.");
  CHECK(reply.event(SIZE_MAX).value().kind == ReplyEvent::Kind::end);
  CHECK(reply.poll() == " tree");
}

TEST_CASE("a reader that comes late or leaves early does not disturb another") {
  const SharedLog shared;
  Reply first = shared.subscribe();
  shared.log->begin(3, 0, 1, true);
  shared.add(1, "Oak");
  std::optional second = shared.subscribe();
  const std::string_view seen = first.poll();
  first.cancel();
  CHECK_FALSE(shared.log->closed());
  shared.add(2, " tree");
  shared.log->succeed(Finish::stop, 0);
  CHECK(events_of(*second) == "[1 -1]Oak[2 -2] tree.");
  CHECK(second->wait().route.merged);
  second.reset();
  shared.registry->take_ended();
  CHECK(seen == "Oak");
  CHECK(events_of(first) == "[1 -1]Oak.");
  CHECK(first.wait().finish == Finish::cancelled);
  CHECK(first.wait().text == "Oak");
}

TEST_CASE("a replay adds only what is new, and must repeat the rest") {
  const SharedLog shared;
  Reply reply = shared.subscribe();
  CHECK(shared.log->extend(0, "Oak tr"));
  CHECK(shared.log->extend(0, "Oak"));
  CHECK(shared.log->extend(3, " tree"));
  CHECK_FALSE(shared.log->extend(4, "trek on"));
  CHECK(reply.poll() == "Oak tree");
}

}  // namespace
}  // namespace drywood
