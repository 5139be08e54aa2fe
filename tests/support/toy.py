"""A tree with llama.cpp's targets that compiles in a second, and an engine for it.

Its programs print a greeting, or hand their arguments to the program that TOY_SERVER names.
"""

import subprocess
from pathlib import Path

from support.sandbox import write

TREE = {
    "LICENSE": "The toy tree's licence.\n",
    "CMakeLists.txt": """\
cmake_minimum_required(VERSION 3.18)
project(toy C)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
file(GLOB sources src/*.c)
add_library(llama ${sources})
set_target_properties(llama PROPERTIES VERSION 0.1 SOVERSION 0)
foreach(tool server bench perplexity quantize)
    add_executable(llama-${tool} main.c)
    target_link_libraries(llama-${tool} llama)
endforeach()
""",
    "main.c": """\
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
const char *greeting(void);
int main(int count, char **words) {
    const char *server = getenv("TOY_SERVER");
    if (server && count > 1 && strcmp(words[1], "--version")) {
        setenv("TOY_PATH", words[0], 1);
        return execv(server, words);
    }
    puts(greeting());
}
""",
    "src/greeting.c": 'const char *greeting(void) {\n    return "stock";\n}\n',
}
PATCHES = {
    "engine/README.md": "Not copied.\n",
    "engine/src/ambient.c": 'const char *ambient(void) { return "engine"; }\n',
    "hooks/01-greeting.hook": """\
Greets through the engine.

--- src/greeting.c
@@
 *greeting(void) {
-    return "stock";
+    const char *ambient(void);
+    return ambient();
""",
    "formats/files/src/ternary.c": "int ternary = 143;\n",
    "formats/01-types.hook": "--- main.c\n@@\n <stdio.h>\n+#define TERNARY 1\n",
}


class Toy:
    def __init__(self, root: Path) -> None:
        self.tree = root / "toy tree"
        self.patches = root / "patches"
        for directory, files in ((self.tree, TREE), (self.patches, PATCHES)):
            for name, text in files.items():
                write(directory / name, text)
        self.build_cuda = ("build", "--src", self.tree, "--patches", self.patches)
        self.build = (*self.build_cuda, "--backend", "cpu")

    def set_engine(self, expression: str) -> None:
        write(self.patches / "engine/src/ambient.c", f"const char *ambient(void) {{ return {expression}; }}\n")

    def extend_cmake(self, text: str) -> None:
        write(self.tree / "CMakeLists.txt", TREE["CMakeLists.txt"] + text + "\n")


def greeting(server: str | Path) -> str:
    return subprocess.check_output([server], text=True, env={}).strip()
