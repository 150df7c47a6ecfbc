#pragma once

#include <cstdio>
#include <cstdlib>

// Ends the program unless `condition` holds. The rest is printf's arguments, to name the case.
#define CHECK(condition, ...)                                                     \
  do {                                                                            \
    if (condition) break;                                                         \
    std::fprintf(stderr, "%s:%d: %s fails for ", __FILE__, __LINE__, #condition); \
    std::fprintf(stderr, __VA_ARGS__);                                            \
    std::exit(1);                                                                 \
  } while (false)
