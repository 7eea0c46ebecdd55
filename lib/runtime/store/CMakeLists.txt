drywood_compact_sources(directory_store.cpp page_fetcher.cpp page_format.cpp page_writer.cpp
  policy.cpp snapshot.cpp transfer_manager.cpp weight_verifier.cpp)
