// Prints 1 if the chat template on the standard input has a fixed generation prompt, or else 0.
#include "ambient/text/generation-prompt.cpp"

#include <iostream>
#include <iterator>

int main() { std::cout << ambient::has_fixed_generation_prompt({std::istreambuf_iterator<char>(std::cin), {}}); }
