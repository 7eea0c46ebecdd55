#include "fuzz/targets.hpp"

#include <stdexcept>

#include "base/checked.hpp"
#include "base/hash.hpp"
#include "base/utf8.hpp"
#include "drywood/chat.hpp"
#include "drywood/quantizer.hpp"
#include "format/safetensors.hpp"
#include "gguf/tiny_gguf.hpp"
#include "grammar/fixture.hpp"
#include "store/page_format.hpp"
#include "store/snapshot.hpp"
#include "support/forward.hpp"
#include "support/tiny_model.hpp"
#include "text/fixtures.hpp"
#include "tools/golden.hpp"

namespace drywood::test {
namespace {

/// `internal` means an exception that the reader did not mean to throw.
template <class Use>
bool accepts(const Use& use) {
  const Status status = guard(use);
  if (!status && (status.error().code == ErrorCode::internal ||
                  status.error().message.find('\n') != std::string::npos)) {
    throw std::logic_error("a bad refusal: " + status.error().message);
  }
  return static_cast<bool>(status);
}

void expect(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

/// On the heap and of the exact size, so that AddressSanitizer sees any overrun.
std::vector<std::byte> exact_copy(std::string_view input) {
  return {text_bytes(input).begin(), text_bytes(input).end()};
}

void expect_utf8(std::string_view text) {
  for (; !text.empty(); text.remove_prefix(read_utf8(text).size)) {
    expect(read_utf8(text).valid, "decoded text is not UTF-8");
  }
}

void use_tokenizer(const Tokenizer& tokenizer) {
  const char* text =
      " It's<s> a  test\n\n123 e\xCC\x81 \xE4\xB8\xAD\xF0\x9F\x94\xA5\xFF</s><|im_end|>";
  for (const bool special : {false, true}) {
    std::vector<Token> tokens = unwrap(tokenizer.encode(text, {special, special}));
    tokens.insert(tokens.end(), {0, 1, 200, static_cast<Token>(tokenizer.size()), -1});
    expect_utf8(unwrap(tokenizer.decode(tokens, {.keep_special = special})));
  }
}

void use_model(const Model& model) {
  const ModelInfo& info = model.info();
  const std::vector<Token> tokens{0, static_cast<Token>(info.vocabulary - 1)};
  KvCache cache = unwrap(KvCache::create(model, {.context = tokens.size()}));
  Sequence sequence = unwrap(cache.sequence());
  const auto backend =
      unwrap(make_backend({.isa = info.quantized ? "" : "reference", .threads = 1}));
  Runner runner = unwrap(Runner::create(model, {backend, 2}));
  extend(model, runner, sequence, tokens);
  use_tokenizer(model.tokenizer());
}

std::string with_length(std::string_view header) {
  const std::uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size).append(header);
}

TinyConfig smallest_model(const char* family) {
  return {.family = family,
          .layers = 1,
          .hidden = 16,
          .ffn = 40,
          .heads = 2,
          .kv_heads = 1,
          .head_size = 16,
          .tied = true};
}

FuzzTarget safetensors_target() {
  const auto run = [](std::string_view input) {
    return accepts([&] {
      const std::vector<std::byte> bytes = exact_copy(input);
      const Safetensors file = parse_safetensors({bytes, {}}, "input");
      std::size_t total = 8 + file.header.size();
      for (const auto& entry : file.tensors)
        total += std::string(as_text(entry.second.data.bytes)).size();
      expect(total == input.size(), "the tensors do not tile the file");
    });
  };
  return {run,
          {with_length(R"({"__metadata__":{"a":"b","n":NaN},)"
                       R"("x":{"dtype":"F16","shape":[2,3],"data_offsets":[4,16]},)"
                       R"("y":{"dtype":"F32","shape":[],"data_offsets":[0,4]},)"
                       R"("z":{"dtype":"F4","shape":[0],"data_offsets":[16,16]}})") +
           std::string(16, 'w')}};
}

/// The input is the header of a real file. It is sealed with a right checksum, as a forger would
/// do, so that it reaches the code behind that check.
FuzzTarget dw_target() {
  const TempDir dir;
  write_tiny_model(dir.path(), smallest_model("gemma3_text"));
  const Quantizer quantizer(
      {.bits = 4, .head_bits = 5, .effort = Effort::calibrated, .threads = 1, .text_tokens = 1});
  unwrap(quantizer.run(dir.path(), dir / "m.dw"));
  const std::string file = read_file(dir / "m.dw");
  const std::string header(parse_safetensors(copy_bytes(text_bytes(file)), "seed").header);
  const auto run = [data = file.substr(8 + header.size())](std::string_view input) {
    constexpr std::size_t digits_at =
        std::string_view(R"({"__metadata__":{"drywood.fingerprint":")").size();
    std::string sealed(input);
    sealed.resize(round_up(std::max(input.size(), digits_at + 32) + 8, 64) - 8, ' ');
    sealed.replace(digits_at, 32, to_hex(hash128(text_bytes(sealed).subspan(digits_at + 32))));
    const std::string bytes = with_length(sealed) + data;
    return accepts([&] { use_model(unwrap(Model::from_bytes(text_bytes(bytes)))); });
  };
  return {run, {header}};
}

/// The container, its vocabulary, and the model in it.
FuzzTarget gguf_target() {
  const auto dir = std::make_shared<TempDir>();
  const auto run = [dir](std::string_view input) {
    return accepts([&] {
      write_file(*dir / "m.gguf", input);
      use_tokenizer(unwrap(Tokenizer::open(*dir / "m.gguf")));
      use_model(unwrap(Model::open(*dir / "m.gguf", {.map = false})));
    });
  };
  write_tiny_model(dir->path(), smallest_model("llama"));
  const GgufWriter model = gguf_from_folder(dir->path());

  GgufWriter scored;
  scored.set("tokenizer.ggml.model", "llama").set("tokenizer.ggml.bos_token_id", 1);
  scored.set("tokenizer.ggml.tokens",
             std::vector<std::string>{"<unk>", "<s>", "<0x0A>", "s", "t", "st"});
  scored.set("tokenizer.ggml.token_type", std::vector{2, 3, 6, 1, 1, 1});
  scored.set("tokenizer.ggml.scores", std::vector<float>{0, 0, 0, 0, 0, -1});
  scored.tensors["q4_0"] = {{1, 32}, 2, std::string(18, 'q')};
  return {run, {model.bytes(), scored.bytes()}};
}

/// Input that begins with a brace is a tokenizer.json, and other input is stored tables.
FuzzTarget tokenizer_target() {
  const auto dir = std::make_shared<TempDir>();
  FuzzTarget target;
  target.run = [dir](std::string_view input) {
    return accepts([&] {
      if (!input.starts_with('{')) {
        return use_tokenizer(open_tokenizer(copy_bytes(text_bytes(input)), "input"));
      }
      write_file(*dir / "tokenizer.json", input);
      use_tokenizer(unwrap(Tokenizer::open(dir->path())));
    });
  };
  const Json variants = read_json_file("text/golden/small.json");
  for (const auto& variant : JsonField(variants, "small.json").object()) {
    const std::string json = small_json(variant.first);
    target.seeds.push_back(json);
    target.seeds.emplace_back(as_text(compile_json(json)));
  }
  return target;
}

FuzzTarget jinja_target() {
  const Json golden = read_json_file("jinja/language.json");
  FuzzTarget target;
  target.run = [variables = golden.find("variables")->dump()](std::string_view input) {
    return accepts([&] { unwrap(unwrap(ChatTemplate::parse(input)).render_json(variables)); });
  };
  for (const JsonField& entry : JsonField(golden, "language.json")["cases"].items()) {
    target.seeds.push_back(entry.items()[0].string());
  }
  return target;
}

/// As it is, no value but the seed may pass. With a right checksum, only its page may differ.
FuzzTarget page_target() {
  constexpr std::size_t page_bytes = 256;
  const store::PageId id{{1, 2}, {3, 4}, {5, 6, 7}};
  std::vector<std::byte> seed = store::wrap_page(id, text_bytes(std::string(page_bytes, 'p')));
  store::add_page_checksum(seed);
  const auto run = [id, seed](std::string_view input) {
    std::vector<std::byte> value = exact_copy(input);
    const bool passed = store::unwrap_page(value, id, page_bytes).has_value();
    expect(passed ? value.size() == seed.size() : value != seed, "a value was misjudged");
    if (value.size() < store::page_header_bytes) return false;
    store::add_page_checksum(value);
    // A fuzzer learns the right checksum from the comparison, as a forger could compute it.
    expect(!passed || as_text(value) == input, "a value with a wrong checksum passed");
    const auto page = store::unwrap_page(value, id, page_bytes);
    const auto header = [](std::span<const std::byte> bytes) {
      return as_text(bytes.first(store::page_header_bytes).subspan(sizeof(Hash128)));
    };
    expect(!page || (page->size() == page_bytes && header(value) == header(seed)),
           "another page passed");
    return page.has_value();
  };
  return {run, {std::string(as_text(seed))}};
}

/// The input gets a right checksum, and what is restored from it is used. One of the model's two
/// layers has a window.
FuzzTarget snapshot_target() {
  TinyConfig config = smallest_model("gemma3_text");
  config.layers = 2;
  config.context = 128;
  config.extra = R"("sliding_window":8,"sliding_window_pattern":2,)";
  const Model model = tiny_model(config);
  const auto runner = std::make_shared<Runner>(
      unwrap(Runner::create(model, {.backend = unwrap(make_backend({.threads = 1}))})));
  const auto start_engine = [model] {
    return unwrap(Engine::create(
        model,
        {.threads = 1, .kv_memory = 1 << 15, .own_thread = false, .health = {.sensors = ""}}));
  };
  FuzzTarget target;
  target.run = [model, runner, start_engine](std::string_view input) {
    std::vector<std::byte> bytes = exact_copy(input);
    if (bytes.size() >= sizeof(Hash128)) store::add_snapshot_checksum(bytes);
    KvCache cache = unwrap(KvCache::create(model));
    const bool as_sequence = accepts([&] {
      Sequence sequence = unwrap(runner->restore(cache, bytes));
      unwrap(sequence.save());
      extend(model, *runner, sequence, std::vector<Token>{1});
    });
    expect(cache.info().used_pages == 0, "pages were lost");
    return as_sequence || accepts([&] {
             Chat chat = unwrap(Chat::restore(start_engine(), bytes));
             unwrap(chat.send("a", {.max_tokens = 1}).wait().status);
           });
  };
  for (const std::size_t size : {3, 75}) {
    Sequence sequence = unwrap(unwrap(KvCache::create(model)).sequence());
    extend(model, *runner, sequence, std::vector<Token>(size, 7));
    target.seeds.emplace_back(as_text(unwrap(sequence.save())));
  }
  Chat chat(start_engine(), {.system = "s"});
  unwrap(chat.send("b", {.max_tokens = 1, .sampling = {.seed = 1}}).wait().status);
  target.seeds.emplace_back(as_text(unwrap(chat.save())));
  return target;
}

/// What compiles is also followed, by a walk that checks its masks and looks for dead ends.
FuzzTarget constraint_target(Constraint (*make)(std::string), std::vector<std::string> seeds) {
  const auto run = [make](std::string_view input) {
    return accepts([&] {
      const Tokenizer& tokenizer = awkward_tokenizer();
      Random random(input.size());
      Walk(tokenizer, *grammar::TokenMatcher::create(tokenizer, make(std::string(input))), random)
          .run(24);
    });
  };
  return {run, std::move(seeds)};
}

FuzzTarget schema_target() {
  return constraint_target(
      Constraint::json_schema,
      {R"({"type":"object","properties":{"a":{"$ref":"#/$defs/n"},"b":{"items":{"$ref":"#"}}},
           "required":["a"],"maxProperties":3,"patternProperties":{"^x-[ab]$":{"format":"date"}},
           "additionalProperties":false,"dependencies":{"b":["x-a"]},"$defs":{"n":{"minimum":-12.5,
           "exclusiveMaximum":1e3,"multipleOf":0.25,"not":{"type":"integer"}}}})",
       R"({"$id":"http://a.example/b/c","$dynamicAnchor":"d","oneOf":[{"type":"string",
           "pattern":"a+b","minLength":3,"maxLength":9},{"enum":["ab",1,null,[2],{"a":3}]},
           {"type":"array","prefixItems":[{"$dynamicRef":"../b/c#d"}],"contains":{"const":5},
           "maxContains":2,"unevaluatedItems":{"type":"boolean"}}]})",
       R"({"type":"object","if":{"propertyNames":{"maxLength":2}},"then":{"minProperties":1},
           "anyOf":[{"properties":{"a":{"items":{"enum":["a","b"]},"uniqueItems":true}}},
           {"allOf":[{"required":["b"]}]}],"unevaluatedProperties":{"maximum":7}})"});
}

FuzzTarget regex_target() {
  return constraint_target(Constraint::regex,
                           {R"(^(?=.*\d)(?!ab)[\w.-]{2,9}@(?:[^\s@]+\.)+?(com|é\u{1F600})$)",
                            R"((?<n>a|\x41{3}|)*\ud83d\ude00?[b-d\]]{,4}\p{Lu}\cJ)"});
}

// The first byte chooses a syntax and a vocabulary, and the rest is a model's reply. Tokens that
// the constraint refuses are left out, as sampling would leave them.
FuzzTarget turn_target() {
  auto golden = std::make_shared<RecordedReplies>(read_recorded_replies());
  std::ranges::copy(varied_tools(), std::back_inserter(golden->tools));
  const std::size_t count = golden->cases.size();
  std::vector<std::string> seeds;
  for (std::size_t i = 0; i < 3 * count; ++i)
    seeds.push_back(static_cast<char>(i) + golden->cases[i % count].reply);
  const std::array tokenizers{make_turn_tokenizer({}, Tags::text),
                              make_turn_tokenizer({}, Tags::added),
                              make_turn_tokenizer({}, Tags::control)};
  const auto run = [=](std::string_view input) {
    if (input.empty()) return false;
    const auto choice = static_cast<unsigned char>(input[0]);
    const Tokenizer& tokenizer = tokenizers[choice / count % 3];
    CheckedTurn turn(tokenizer, rules_of(golden->cases[choice % count]), golden->tools);
    bool all = true;
    for (const Token token : unwrap(tokenizer.encode(input.substr(1), {.parse_special = true}))) {
      all = turn.push(token) && all;
    }
    turn.finish();
    if (all) return true;
    const std::vector<std::uint64_t> mask = mask_of(turn.matcher());
    if (turn.matcher().is_finished() || std::ranges::any_of(mask, std::identity())) return false;
    throw std::logic_error("the turn can neither go on nor end");
  };
  return {run, seeds};
}

FuzzTarget grammar_target() {
  return constraint_target(Constraint::grammar,
                           {R"x(root ::= root ("+" | "\x2A") term | term  # Left-recursive.
term ::= [1-9] [0-9]{0,3} | "(" ws root ws ")" | "\"" [^"\\\u00e9]* "\""
ws ::= | " " ws)x",
                            R"(root ::= (item? "\n"){2,} .
item ::= "- " ([a-z]+ " "?)+ | "\U0001F600"{3})"});
}

}  // namespace

FuzzTarget make_fuzz_target(std::string_view name) {
  if (name == "safetensors") return safetensors_target();
  if (name == "dw") return dw_target();
  if (name == "gguf") return gguf_target();
  if (name == "tokenizer") return tokenizer_target();
  if (name == "jinja") return jinja_target();
  if (name == "page") return page_target();
  if (name == "snapshot") return snapshot_target();
  if (name == "schema") return schema_target();
  if (name == "regex") return regex_target();
  if (name == "grammar") return grammar_target();
  if (name == "turn") return turn_target();
  fail(ErrorCode::invalid_argument, "there is no fuzz target called {}", quote(name));
}

}  // namespace drywood::test
