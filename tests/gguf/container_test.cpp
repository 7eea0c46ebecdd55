#include "format/gguf.hpp"
#include "gguf/writer.hpp"
#include "support/files.hpp"
#include "support/random.hpp"
#include "support/test.hpp"

namespace drywood::test {
namespace {

GgufWriter small_container() {
  GgufWriter file;
  file.set("text", "oak").set("real", 0.5F).set("flag", true).set("whole", -3);
  file.set("words", std::vector<std::string>{"a", "", "bc"}).set("ints", std::vector{1, -2});
  file.tensors["one"] = {{3}, 0, std::string(12, 'a')};
  file.tensors["two"] = {{2, 32}, 2, std::string(36, 'b')};
  return file;
}

Result<Gguf> parse_bytes(const std::string& bytes) {
  return guard([&] { return parse_gguf(copy_bytes(text_bytes(bytes)), "m.gguf"); });
}

std::string with_change(std::string bytes, const std::string& before, const std::string& after) {
  return bytes.replace(bytes.find(before), before.size(), after);
}

}  // namespace

TEST_CASE("Blocks decode to the bits that the gguf package gives") {
  const Json goldens = read_json_file("gguf/blocks.json");
  REQUIRE(JsonField(goldens, "").object().size() == 18);
  for (const auto& entry : JsonField(goldens, "").object()) {
    const JsonField golden(entry.second, entry.first);
    const GgufType* type = find_gguf_type(static_cast<std::uint32_t>(golden["id"].integer(0, 99)));
    REQUIRE(type != nullptr);
    REQUIRE(type->name == entry.first);
    const std::string& hex = golden["bytes"].string();
    std::vector<std::byte> bytes;
    for (std::size_t i = 0; i < hex.size(); i += 2) {
      bytes.push_back(static_cast<std::byte>(std::stoi(hex.substr(i, 2), nullptr, 16)));
    }
    std::vector<float> values(golden["weights"].integer(1, 2048));
    REQUIRE(type->row_bytes(values.size()) == bytes.size());
    type->decode(bytes.data(), values);
    std::uint32_t hash = 0x811C9DC5;
    for (const float value : values) {
      for (const char byte : packed(value + 0)) {
        hash = (hash ^ static_cast<unsigned char>(byte)) * 0x01000193;
      }
    }
    INFO(entry.first);
    CHECK(hash == golden["hash"].integer(0, UINT32_MAX));
  }
}

TEST_CASE("A container gives back its values and tensors") {
  GgufWriter written = small_container();
  written.version = GENERATE(2U, 3U);
  written.alignment = GENERATE(8U, 4096U);
  const Gguf file =
      unwrap(parse_bytes(written.set("general.alignment", written.alignment).bytes()));
  CHECK(file["text"].string() == "oak");
  CHECK(file["real"].number() == 0.5);
  CHECK(file["whole"].number() == -3);
  CHECK(file["flag"].boolean());
  CHECK(file.strings("words") == std::vector<std::string_view>{"a", "", "bc"});
  CHECK(file.numbers("ints") == std::vector<double>{1, -2});
  CHECK(file.tensors.at("two").shape == std::vector<std::size_t>{2, 32});
  CHECK(as_text(file.tensors.at("two").data.bytes) == std::string(36, 'b'));
  require_error(guard([&] { file.numbers("words"); }), ErrorCode::corrupt, "a list of numbers");
  require_error(guard([&] { file.strings("text"); }), ErrorCode::corrupt, "a list of strings");
}

TEST_CASE("A damaged container is refused with the reason") {
  const std::string sound = small_container().bytes();
  const auto with_value = [](const std::string& key, const std::string& value) {
    GgufWriter file = small_container();
    file.values[key] = value;
    return file.bytes();
  };
  const auto with_tensor = [](GgufWriter::Tensor tensor) {
    GgufWriter file = small_container();
    file.tensors["two"] = std::move(tensor);
    return file.bytes();
  };
  const auto u64 = [](std::uint64_t value) { return packed(value); };
  using enum ErrorCode;
  const std::vector<std::tuple<std::string, ErrorCode, std::string>> cases{
      {"", corrupt, "it is empty"},
      {"version https://git-lfs.github.com/spec/v1\nsize 12\n", corrupt, "Git LFS pointer"},
      {"<!DOCTYPE html>", corrupt, "web page"},
      {"Entry not found", corrupt, "error message, not a model file: \"Entry not found\""},
      {std::string(64, 0), corrupt, "not a GGUF file: it begins with"},
      {"GGUF" + packed(1), unsupported, "version 1"},
      {"GGUF" + packed(3 << 24), unsupported, "big-endian"},
      {"GGUF" + packed(3) + u64(65537) + u64(0), limit_exceeded, "65536 tensors"},
      {"GGUF" + packed(3) + u64(0) + u64(65537), limit_exceeded, "65536 keys"},
      {with_change(sound, "real", "text"), corrupt, "\"text\" is listed twice"},
      {with_change(sound, "two", "one"), corrupt, "\"one\" is listed twice"},
      {with_value("x", packed(13)), corrupt, "unknown value type 13"},
      {with_value("x", packed(8) + u64(-1U)), limit_exceeded, "bytes in a string"},
      {with_value("x", packed(9) + packed(9)), unsupported, "lists in a list"},
      {with_value("x", packed(9) + packed(10) + u64(1U << 25)), limit_exceeded, "items in a list"},
      {with_value("x", packed(9) + packed(10) + u64(1U << 24)), corrupt, "truncated"},
      {with_value("general.alignment", packed(4) + packed(0)), corrupt, "general.alignment"},
      {with_value("general.alignment", packed(4) + packed(24)), corrupt, "a power of two"},
      {with_value("general.alignment", packed(4) + packed(64)), corrupt, "64-byte boundary"},
      {with_tensor({{1, 1, 1, 1, 1}, 0, "1234"}), corrupt, "5 dimensions"},
      {with_tensor({{32, 2}, 2, ""}), corrupt, "Q4_0 needs a multiple of 32"},
      {with_tensor({{1ULL << 32, 1ULL << 32}, 0, ""}), limit_exceeded, "along a dimension"},
      {with_change(sound, packed(1) + u64(3), packed(1) + u64(9)), corrupt, "overlaps"},
  };
  for (const auto& [bytes, code, words] : cases) {
    require_error(parse_bytes(bytes), code, words);
    require_error(parse_bytes(bytes), code, "m.gguf: ");
  }
  for (std::size_t size = 4; size < sound.size(); ++size) {
    require_error(parse_bytes(sound.substr(0, size)), corrupt, "truncated");
  }
}

TEST_CASE("Random damage is refused, or leaves every tensor inside the file") {
  Random random(5);
  for (int round = 0; round < 1000; ++round) {
    std::string bytes = small_container().bytes();
    bytes[random.below(bytes.size())] = static_cast<char>(random.below(256));
    const Result<Gguf> file = guard([&] { return parse_gguf({text_bytes(bytes), {}}, "m.gguf"); });
    if (!file) {
      REQUIRE(file.error().code != ErrorCode::internal);
      continue;
    }
    for (const auto& entry : file->tensors) {
      const std::string_view data = as_text(entry.second.data.bytes);
      REQUIRE(data.data() + data.size() <= bytes.data() + bytes.size());
    }
  }
}

TEST_CASE("A split model opens from any part") {
  const TempDir folder;
  const std::vector<GgufWriter> parts = small_container().split(2);
  const auto first = folder / "m-00001-of-00002.gguf";
  const auto second = folder / "m-00002-of-00002.gguf";
  const auto open = [](const auto& path) { return guard([&] { return open_gguf(path, true); }); };
  write_file(folder / "blob", parts[0].bytes());
  std::filesystem::create_symlink("blob", first);
  CHECK(is_gguf(folder / "blob"));
  CHECK_FALSE(is_gguf(folder.path()));
  require_error(open(folder / "blob"), ErrorCode::invalid_argument, "end in -00001-of-00002.gguf");
  require_error(open(first), ErrorCode::not_found, "00002-of-00002.gguf: part 2 of 2 is missing");
  write_file(second, parts[0].bytes());
  require_error(open(first), ErrorCode::corrupt, "expected part 2 of 2, found part 1 of 2");
  GgufWriter wrong = parts[1];
  wrong.tensors = parts[0].tensors;
  write_file(second, wrong.bytes());
  require_error(open(first), ErrorCode::corrupt, "in an earlier part too");
  wrong.tensors.clear();
  write_file(second, wrong.bytes());
  require_error(open(first), ErrorCode::corrupt, "expected 2 tensors in all parts, found 1");

  write_file(second, parts[1].bytes());
  for (const auto& path : {first, second}) {
    const Gguf file = unwrap(open(path));
    CHECK(file["text"].string() == "oak");
    CHECK(file.tensors.size() == 2);
  }
}

}  // namespace drywood::test
