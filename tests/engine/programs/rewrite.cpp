// Reads texts that end with a zero byte, and writes the tokens of each without its line numbers, and then escaped too.
#include "ambient/draft/rewriter.h"
#include "common.h"

#include <iostream>

int main(int, char **arguments) {
    llama_model_params only_vocabulary = llama_model_default_params();
    only_vocabulary.vocab_only = true;
    llama_model *model = llama_model_load_from_file(arguments[1], only_vocabulary);
    const llama_vocab *vocabulary = llama_model_get_vocab(model);
    ambient::rewriter forms(vocabulary);
    for (std::string text; std::getline(std::cin, text, '\0');) {
        const auto unnumbered = forms.without_line_numbers(common_tokenize(vocabulary, text, false));
        for (const ambient::token_list &tokens : {unnumbered, forms.escaped(unnumbered)}) {
            for (const ambient::token_id token : tokens) {
                std::cout << token << ' ';
            }
            std::cout << '\n';
        }
    }
    llama_model_free(model);
}
