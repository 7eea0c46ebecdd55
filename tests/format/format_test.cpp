#include <cmath>

#include "format/dw_file.hpp"
#include "format/safetensors.hpp"
#include "support/files.hpp"
#include "support/test.hpp"

using namespace drywood;
using namespace drywood::test;

namespace {

Result<Safetensors> parse_bytes(std::string_view bytes) {
  return guard([&] { return parse_safetensors(copy_bytes(text_bytes(bytes)), "w.safetensors"); });
}

std::string container(std::string_view header, std::size_t data_bytes) {
  const std::uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), 8) + std::string(header) +
         std::string(data_bytes, 'x');
}

std::string entry(std::string_view name, std::string_view shape, int begin, int end) {
  return format_text(R"("{}":{{"dtype":"F16","shape":[{}],"data_offsets":[{},{}]}})", name, shape,
                     begin, end);
}

}  // namespace

TEST_CASE("JSON keeps order, and reads what Python writes") {
  const Json json = parse_json(
      "\xEF\xBB\xBF{\"z\": [1, 2.5, null, true],\r\n \"a\": \"NaN\\\"\\u0001\", \"n\": NaN,"
      R"( "i": -Infinity, "w": {"__float__": "Infinity"}, "big": 1000000000000000019884624838656})",
      "c.json");
  CHECK(json.dump() == R"({"z":[1,2.5,null,true],"a":"NaN\"\u0001","n":NaN,"i":-Infinity,)"
                       R"("w":Infinity,"big":1e+30})");
  const JsonField root(json, "c.json");
  CHECK_FALSE(root["absent"]["deeper"]);
  require_error(guard([&] { root["n"].number(); }), ErrorCode::corrupt,
                "c.json: \"n\": expected a finite");
  require_error(guard([&] { root["z"].items()[1].integer(0, 9); }), ErrorCode::corrupt,
                "\"z[1]\": expected an integer from 0 to 9, found 2.5");
}

TEST_CASE("bad JSON is located") {
  const auto parse = [](std::string_view text) {
    return guard([&] { parse_json(text, "c.json"); });
  };
  require_error(parse("{\n\"a\": 1,\n}"), ErrorCode::corrupt, "c.json: invalid JSON on line 3");
  require_error(parse("{\"a\": [1"), ErrorCode::corrupt, "ends early");
  require_error(parse(std::string(100000, '[')), ErrorCode::limit_exceeded, "limit of 64");
  require_error(parse("\n<!DOCTYPE html>"), ErrorCode::corrupt, "web page");
}

TEST_CASE("safetensors entries may come in any order, be empty or have a foreign type") {
  const Safetensors file = unwrap(parse_bytes(container(
      "{" + entry("b", "", 12, 14) + "," + entry("a", "2,3", 0, 12) + "," +
          entry("z", "0,5", 12, 12) + R"(,"f":{"dtype":"F4","shape":[2],"data_offsets":[14,15]}})",
      15)));
  CHECK(file.tensors.at("a").shape == std::vector<std::size_t>{2, 3});
  CHECK(file.tensors.at("b").data.bytes.data() == file.tensors.at("a").data.bytes.data() + 12);
}

TEST_CASE("damaged safetensors files are refused") {
  const auto refused = [](const std::string& bytes, const char* words) {
    require_error(parse_bytes(bytes), ErrorCode::corrupt, words);
  };
  const std::string a = entry("a", "2", 0, 4);
  refused("", "empty");
  refused("abc", "truncated");
  refused(container("{" + a + "}", 4).substr(0, 30), "truncated");
  refused(container("{" + a + "}", 3), "truncated");
  refused(container("{" + a + "}", 5), "expected");
  refused(container("{" + a + "," + a + "}", 4), "twice");
  refused(container("{" + a + "," + entry("b", "2", 2, 6) + "}", 6), "overlaps");
  refused(container("{" + entry("a", "3", 0, 4) + "}", 4), "needs 6 bytes");
  refused(container("{" + entry("a", "4294967296,4294967296", 0, 0) + "}", 0), "shape[1]");
  refused(std::string(5000, 'x'), "not a safetensors");
  refused("just some notes of mine", "found 23 bytes of text");
  refused("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 269060552\n",
          "Git LFS pointer, not the 269060552-byte file");
}

TEST_CASE("a shard must be a plain name, present, and hold its tensors") {
  const TempDir dir;
  write_file(dir / "one.safetensors", container("{" + entry("a", "2", 0, 4) + "}", 4));
  const auto open = [&](std::string_view map) {
    write_file(dir / "model.safetensors.index.json", format_text(R"({{"weight_map":{}}})", map));
    return guard([&] { return open_weight_files(dir.path(), true); });
  };
  CHECK(unwrap(open(R"({"a":"one.safetensors"})")).contains("a"));
  require_error(open(R"({"a":"../one.safetensors"})"), ErrorCode::corrupt, "plain file name");
  require_error(open(R"({"a":"two.safetensors"})"), ErrorCode::not_found, "two.safetensors");
  require_error(open(R"({"b":"one.safetensors"})"), ErrorCode::corrupt, "\"b\"");
}

TEST_CASE("the checksums of a .dw file cover every byte") {
  const TempDir dir;
  DwWriter writer(dir / "m.dw", Json::Object{{"answer", std::int64_t{42}}},
                  {{"text", 5}, {"none", 0}, {"floats", 64, true}});
  writer.append(text_bytes("hello"));
  writer.append({});
  writer.append(text_bytes(std::string(64, 'f')));
  writer.commit();

  std::string bytes = read_file(dir / "m.dw");
  CHECK(bytes.size() == writer.file_bytes());
  const DwFile file(copy_bytes(text_bytes(bytes)), "m.dw");
  CHECK(file.manifest()["answer"].integer(0, 99) == 42);
  CHECK(as_text(file.verified_tensor("text").bytes).starts_with("hello"));

  std::size_t missed = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    const char original = bytes[i];
    bytes[i] = static_cast<char>(original ^ 1 << i % 8);
    if (guard([&] { DwFile(copy_bytes(text_bytes(bytes)), "m.dw").verify_all(); })) ++missed;
    bytes[i] = original;
  }
  CHECK(missed == 0);
}
