# These go into drywood::http, but need no libcurl.
drywood_objects(completions.cpp errors.cpp events.cpp models.cpp requests.cpp)
