#include <pthread.h>

#include <functional>
#include <random>
#include <string>
#include <vector>

#include "chat/chat_source.hpp"
#include "format/json.hpp"
#include "golden_time.hpp"
#include "jinja/template.hpp"
#include "support/test.hpp"

namespace drywood {
namespace {

using test::require_error;

Result<std::string> run_template(std::string_view source, const jinja::Limits& limits = {}) {
  return guard([&] {
    jinja::Budget budget(limits);
    jinja::Dict variables(budget);
    jinja::Text word(budget);
    word.append("h\xC3\xA9llo \xF0\x9F", 1);
    variables.set("word", std::move(word));
    return std::string(jinja::Template(source, "t").render(budget, variables, 0).view().bytes);
  });
}

std::string repeated(std::string_view text, std::size_t times) {
  std::string result;
  for (std::size_t i = 0; i < times; ++i) result += text;
  return result;
}

// Sanitizers pad every frame.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool sanitized = true;
#elif defined(__has_feature)
constexpr bool sanitized = __has_feature(address_sanitizer) || __has_feature(thread_sanitizer);
#else
constexpr bool sanitized = false;
#endif
constexpr std::size_t stack_bytes = std::size_t{sanitized ? 4096 : 512} << 10;

void on_small_stack(std::function<void()> body) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  REQUIRE(pthread_attr_setstacksize(&attributes, stack_bytes) == 0);
  const auto start = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  pthread_t thread;
  REQUIRE(pthread_create(&thread, &attributes, start, &body) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST_CASE("small templates render, or fail, as they do in Jinja2") {
  const Json golden = read_json_file("jinja/language.json");
  const std::string variables = golden.find("variables")->dump();
  const auto cases = JsonField(golden, "language.json")["cases"].items();
  REQUIRE(cases.size() > 100);
  for (const JsonField& one : cases) {
    const auto pair = one.items();
    const auto found = guard([&] {
      const auto chat = unwrap(ChatTemplate::parse(pair[0].string()));
      return render_json_at(chat, variables, test::golden_time());
    });
    INFO(pair[0].string() << "\n" << (found ? "" : found.error().message));
    CHECK((found ? *found : "refused") == pair[1].string_or("refused"));
  }
}

TEST_CASE("a failure gives its line and its cause") {
  const auto invalid = ErrorCode::invalid_argument;
  require_error(run_template("a\r\n{# \n #}{{ 1 +\n }}"), ErrorCode::corrupt,
                "t: line 3: expected");
  require_error(run_template("\n{{ 'a\n\n"), ErrorCode::corrupt, "line 2: a string is never");
  require_error(run_template("{% if 1 %}\na"), ErrorCode::corrupt, "line 2: expected \"endif\"");
  require_error(run_template("{% macro f() %}\n{{ a.b }}{% endmacro %}\n{{ f() }}"), invalid,
                "line 2: \"a\" is undefined");
  require_error(run_template("\n\n{{ raise_exception('No\nway') }}"), invalid,
                "line 3: the template refuses this conversation: No way");
  require_error(run_template("{% import 'a' as b %}"), ErrorCode::unsupported, "tag \"import\"");
  require_error(run_template("{{ 1|random }}"), ErrorCode::unsupported, "filter \"random\"");
  require_error(run_template("{{ [].append(1) }}"), ErrorCode::unsupported, "\"append\" of a list");
  require_error(run_template("{{ strftime_now('%c') }}"), ErrorCode::unsupported, "%c");
  require_error(run_template("{% set n = namespace() %}{% for a in 'a' %}{% set n.l = loop %}"
                             "{% endfor %}{{ n.l.index }}"),
                ErrorCode::unsupported, "after its loop");
}

TEST_CASE("hostile templates run into a budget") {
  const std::string often = "{% set n = namespace(v='a') %}{% for i in range(100000) %}";
  const std::string shared_tree =
      "{% set n = namespace(v=1) %}{% for i in range(99) %}{% set n.v = [n.v, n.v] %}{% endfor %}";
  const std::vector<std::pair<std::string, std::string_view>> cases{
      {often + "{% for j in range(100000) %}{% endfor %}{% endfor %}", "steps"},
      {"{% set s = 'a' * 500000 %}" + often + "{{ s|length }}{% endfor %}", "steps"},
      {"{{ 'a' * 100000 + 'b' in 'a' * 200000 }}", "steps"},
      {"{{ ('a' * 100000).strip('b' * 100000 + 'a') }}", "steps"},
      {"{{ range(50000)|unique|list }}", "steps"},
      {shared_tree + "{{ n.v == n.v }}", "steps"},
      {shared_tree + "{{ n.v|tojson }}", "steps"},
      {"{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(50) }}", "steps"},
      {often + "{% set n.v = n.v ~ n.v %}{% endfor %}", "longer than"},
      {often + "{{ 'a' * 1000 }}{% endfor %}", "longer than"},
      {"{{ 'a' * 9223372036854775807 }}", "longer than"},
      {"{{ [1]|tojson(indent=2**40) }}", "longer than"},
      {"{{ [1] * 2**62 }}", "memory"},
      {often + "{% set n.v = namespace(v=n.v, s='a' * 10000) %}{% endfor %}", "memory"},
      {often + "{% set s = 'a' * 10000 %}{% macro f() %}{% endmacro %}{% endfor %}", "memory"},
      {often + "{% set n.v = [n.v] %}{% endfor %}", "nest"},
      {often + "{% set n.v = {'a': 1, 'a': n.v} %}{% endfor %}", "nest"},
      {"{{ range(2**62) }}", "range"},
      {"{{ 9**9**99 }}", "64 bits"},
      {"{{ (-9223372036854775807 - 1) // -1 }}", "64 bits"},
      {std::string(jinja::max_source_bytes + 1, 'a'), "at most 1048576 bytes"},
  };
  for (const auto& [source, words] : cases) {
    INFO(source.substr(0, 200));
    require_error(run_template(source, {200'000, 1 << 20, 16 << 20}), ErrorCode::limit_exceeded,
                  words);
  }
  require_error(run_template(cases[0].first), ErrorCode::limit_exceeded, "10000000 steps");
}

TEST_CASE("memory that is let go can be used again") {
  const auto result = run_template(
      "{% set n = namespace(v='') %}{% for i in range(2000) %}{% set n.v = n.v ~ 'abcde' %}"
      "{% endfor %}{{ n.v|length }}",
      {.memory_bytes = 200'000});
  CHECK(unwrap(result) == "10000");
}

TEST_CASE("deep nesting is refused within a small stack") {
  const auto recursing = [](const std::string& before, const std::string& after) {
    return "{% macro f() %}" + repeated(before, 30) + "{{ f() }}" + repeated(after, 30) +
           "{% endmacro %}{{ f() }}";
  };
  std::vector<std::string> sources{
      "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
      "{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}",
      "{% macro f() %}{{ 'a'|map(" + repeated("'map', ", 250) + ")|list }}{% endmacro %}{{ f()" +
          repeated("|string", 200) + " }}",
      recursing("{% for a in [1] %}", "{% endfor %}"),
      recursing("{% filter trim %}", "{% endfilter %}"),
      repeated("{% if 1 %}", 5000),
      "{% for " + repeated("(", 5000) + "a" + repeated(")", 5000) + " in b %}",
  };
  for (const char* chain : {"+1", "|abs", ".a", "[0]", "()", "[:]", " if 1", " if 0 else 1"}) {
    sources.push_back("{{ 1" + repeated(chain, 5000) + " }}");
  }
  for (const char* opener :
       {"(", "f(", "1 or 1 and 1 < 1 + 1 ~ 1 * 1 ** (", "a is b(", "not (", "-("}) {
    sources.push_back("{{ " + repeated(opener, 1000) + "1" + repeated(")", 1000) + " }}");
  }
  for (const std::string& source : sources) {
    INFO(source.substr(0, 200));
    Result<std::string> result = std::string();
    on_small_stack([&] { result = run_template(source); });
    require_error(result, ErrorCode::limit_exceeded, "nest more than");
  }
}

TEST_CASE("mutated templates give text or a located error") {
  const Json golden = read_json_file("jinja/language.json");
  std::vector<std::string> sources;
  for (const JsonField& one : JsonField(golden, "language.json")["cases"].items()) {
    sources.push_back(one.items()[0].string());
  }
  const std::string prelude =
      "{% set numbers, table, people = [3, 1], {'a': 1}, [{'name': 'A', 'age': 3}] %}";
  const std::vector<std::string> operands{"9223372036854775807",
                                          "(-9223372036854775807 - 1)",
                                          "1e308 * 9",
                                          "none",
                                          "word",
                                          "nothing",
                                          "-1",
                                          "[[]]",
                                          "''"};
  std::mt19937 random(11);
  int rendered = 0;
  for (int round = 0; round < 6000; ++round) {
    std::string source = sources[random() % sources.size()];
    const std::string& donor = sources[random() % sources.size()];
    const std::size_t at = random() % source.size();
    const std::size_t size = random() % 8;
    const std::size_t digit = source.find_first_of("0123456789", at);
    if (round % 2 == 0 && digit != std::string::npos) {
      source.replace(digit, 1, operands[random() % operands.size()]);
    } else if (round % 3 == 0) {
      source[at] = static_cast<char>(random());
    } else {
      source.replace(at, size, donor.substr(random() % donor.size(), size));
    }
    const auto result = run_template(prelude + source, {20'000, 1 << 16, 1 << 20});
    rendered += result ? 1 : 0;
    if (result || result.error().message.starts_with("t: line ")) continue;
    FAIL(source << "\n" << result.error().message);
  }
  CHECK(rendered > 1000);
}

}  // namespace
}  // namespace drywood
