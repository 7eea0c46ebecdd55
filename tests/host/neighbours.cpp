// A host that uses the libraries that drywood does, built in its own way, and llama.cpp.
// Unoptimised, it holds copies of their inline functions, which the linker must not mix with ours.
#include <fmt/format.h>

#include <Eigen/Core>
#include <cmath>
#include <iostream>
#include <nlohmann/json.hpp>

#include "host/tour.hpp"

#ifdef WITH_LLAMA
#include <llama-cpp.h>
#endif

namespace {

void require(bool holds, const char* problem) {
  if (!holds) throw std::runtime_error(problem);
}

std::string own_work() {
  const Eigen::MatrixXf ones = Eigen::MatrixXf::Ones(67, 67);
  const Eigen::MatrixXf product = ones * ones;
  const auto parsed = nlohmann::ordered_json::parse(fmt::format(R"({{"sum": {}}})", product.sum()));
  return parsed.dump();
}

#ifdef WITH_LLAMA
class Llama {
 public:
  explicit Llama(const char* file) {
    llama_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
    llama_backend_init();
    model_.reset(llama_model_load_from_file(file, llama_model_default_params()));
    require(model_ != nullptr, "llama.cpp cannot load its model");
  }

  float first_logit() const {
    llama_context_params options = llama_context_default_params();
    options.n_threads = options.n_threads_batch = 1;
    const llama_context_ptr context(llama_init_from_model(model_.get(), options));
    llama_token tokens[] = {5, 6, 7};
    require(context && llama_decode(context.get(), llama_batch_get_one(tokens, 3)) == 0,
            "llama.cpp cannot decode");
    return *llama_get_logits_ith(context.get(), -1);
  }

 private:
  llama_model_ptr model_;
};
#endif

void run(const std::filesystem::path& files) {
  using drywood::test::Tour;
  const auto tour = [&] {
    return drywood::test::tour(files / "tiny", files / "neighbours", Tour::thorough);
  };
  const std::string alone = tour();
#ifdef WITH_LLAMA
  const Llama llama((files / "ascii.gguf").c_str());
  const float logit = llama.first_logit();
#else
  std::cout << "skipped llama.cpp: DRYWOOD_TEST_LLAMA_SERVER was not set for CMake\n";
#endif
  require(own_work() == R"({"sum":300763})", "the host's own result is wrong");
  require(tour() == alone, "drywood's results changed");
#ifdef WITH_LLAMA
  require(std::isfinite(logit) && llama.first_logit() == logit, "llama.cpp's result changed");
#endif
}

}  // namespace

int main(int argc, char** argv) {
  try {
    require(argc == 2, "usage: neighbours FOLDER");
    run(argv[1]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
