// Tokenises the NUL-separated prompts on stdin whole and by message, and prints how many agree and the cache's hits.
#include "ambient/text/tokenise.h"

#include <iostream>

int main(int, char **argv) {
    llama_model_params params = llama_model_default_params();
    params.vocab_only = true;
    const llama_vocab *vocab = llama_model_get_vocab(llama_model_load_from_file(argv[1], params));
    int agreed = 0;
    for (std::string prompt; std::getline(std::cin, prompt, '\0'); agreed++) {
        const bool add_special = agreed % 2;
        if (ambient::tokenise_by_message(vocab, prompt, add_special, true) !=
            common_tokenize(vocab, prompt, add_special, true)) {
            std::cout << "differs: " << prompt;
            return 1;
        }
    }
    std::cout << agreed << " " << ambient::cached_messages_served();
}
