// libllama is compiled for the oldest x86-64. AMBIENT_HOT marks the functions where the tests spend their time.
#pragma once

#include <cstdlib> // for __GLIBC__

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define AMBIENT_HOT __attribute__((target_clones("avx2", "default"), flatten))
#else
#define AMBIENT_HOT
#endif
