#include "tokenizer/stop_filter.hpp"

#include "support/test.hpp"
#include "text/fixtures.hpp"
#include "tokenizer/unicode.hpp"

namespace drywood::test {
namespace {

/// The definition, spelled out: where the text ends, if a stop ends it.
std::optional<std::size_t> first_stop(std::string_view text,
                                      const std::vector<std::string>& stops) {
  for (std::size_t end = 1; end <= text.size(); ++end) {
    std::size_t longest = 0;
    for (const std::string& stop : stops) {
      if (text.substr(0, end).ends_with(stop)) longest = std::max(longest, stop.size());
    }
    if (longest > 0) return end - longest;
  }
  return std::nullopt;
}

}  // namespace

TEST_CASE("Text is held only while it could become a stop") {
  StopFilter filter({"\nUser:"});
  CHECK(filter.push("?\n") == "?");
  CHECK(filter.push("Us").empty());
  SECTION("the stop completes") {
    CHECK(filter.push("er: more").empty());
    CHECK(filter.stopped());
    CHECK(filter.push("more").empty());
    CHECK(filter.finish().empty());
  }
  SECTION("the text ends") {
    CHECK(filter.finish() == "\nUs");
    CHECK_FALSE(filter.stopped());
  }
  SECTION("it turns out to be something else") { CHECK(filter.push("ually\n") == "\nUsually"); }
}

TEST_CASE("Stops do not depend on how the text is cut") {
  const std::vector<std::string> letters = {"a", "a", "b", "é", "è", "🔥"};
  std::mt19937 random(7);
  for (int round = 0; round < 2000; ++round) {
    std::vector<std::string> stops(random() % 4);
    for (std::string& stop : stops) {
      while (stop.size() < 2) stop = random_text(random, letters, 5);
    }
    const std::string text = random_text(random, letters, 40);
    StopFilter filter(stops);
    std::string released;
    bool whole_characters = true;
    for (std::size_t at = 0; at < text.size();) {
      const std::string_view piece = std::string_view(text).substr(at, random() % 6);
      at += piece.size();
      released += filter.push(piece);
      whole_characters = whole_characters && is_well_formed(released);
    }
    released += filter.finish();
    const std::optional<std::size_t> end = first_stop(text, stops);
    REQUIRE(whole_characters);
    REQUIRE(filter.stopped() == end.has_value());
    REQUIRE(released == text.substr(0, end.value_or(text.size())));
  }
}

TEST_CASE("Stops must be text") {
  for (const char* stop : {"", "\xC3"}) {
    const std::vector<std::string> stops{"fine", stop};
    require_error(guard([&] { check_stop_strings(stops); }), ErrorCode::invalid_argument,
                  "stop string 2");
  }
}

TEST_CASE("A stop may spell a control token, which adds nothing to the text") {
  const auto text_of = [](std::vector<std::string> stops,
                          const std::vector<std::string_view>& pieces) {
    StopFilter filter(std::move(stops));
    std::string text;
    for (const auto piece : pieces) {
      text += piece.starts_with('<') ? filter.push_control(piece) : filter.push(piece);
    }
    text += filter.finish();
    return text + (filter.stopped() ? "!" : "");
  };
  CHECK(text_of({"<a>"}, {"x", "<b>", "y", "<a>", "z"}) == "xy!");
  CHECK(text_of({"\n<a>user"}, {"x\n", "<a>", "us", "er:"}) == "x!");
  CHECK(text_of({"\n<a>user"}, {"x\n", "<a>", "us", "\n", "<a>", "e"}) == "x\nus\ne");
  CHECK(text_of({"<a><a>b"}, {"x", "<a>", "<a>", "<a>", "b"}) == "x!");
  CHECK(text_of({"<a>"}, {"x<a", ">"}) == "x!");
  CHECK(text_of({"xy", "<a>q"}, {"wx", "<a>", "y"}) == "w!");
  CHECK(text_of({"a"}, {"x", "<a>"}) == "x");
}

}  // namespace drywood::test
