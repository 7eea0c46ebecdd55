drywood_sources(directory_store.cpp transfer_manager.cpp page_fetcher.cpp page_format.cpp page_writer.cpp
                policy.cpp snapshot.cpp weight_verifier.cpp)
