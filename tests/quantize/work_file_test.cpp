#include "quantize/work_file.hpp"

#include "support/files.hpp"
#include "support/test.hpp"

using namespace drywood;
using namespace drywood::test;

TEST_CASE("a work file keeps its records only if all are whole and from the same work") {
  const TempDir dir;
  const std::filesystem::path path = dir / "work";
  {
    WorkFile work(path, 16, "oak");
    work.put("state", std::vector{1, 2}, 1);
    work.put("result", std::vector{3.0});
    work.put("state", std::vector{4, 5}, 2);
    WorkFile rival(path, 16, "oak");
    CHECK_FALSE(rival.has("state"));
    rival.put("state", std::vector{6, 7}, 3);
  }
  const std::string whole = read_file(path);
  {
    const WorkFile work(path, 16, "oak");
    CHECK(work.step("state") == 2);
    CHECK(work.get<int>("state") == std::vector{4, 5});
    CHECK(work.get<double>("result") == std::vector{3.0});
  }
  CHECK_FALSE(WorkFile(path, 16, "ash").has("state"));
  for (std::size_t at = 0; at < whole.size(); at += 3) {
    CAPTURE(at);
    std::string damaged = whole;
    damaged[at] ^= 1;
    for (const std::string& content : {damaged, whole.substr(0, at)}) {
      write_file(path, content);
      CHECK_FALSE(WorkFile(path, 16, "oak").has("state"));
    }
  }
}
