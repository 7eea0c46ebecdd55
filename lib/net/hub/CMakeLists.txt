drywood_tool_library(cache.cpp downloader.cpp downloads.cpp environment.cpp memory_fit.cpp
                     repository.cpp)
target_link_libraries(drywood_hub PUBLIC drywood::http drywood_os OpenSSL::Crypto)
