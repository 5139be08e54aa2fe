# Adds the engine's sources to llama.cpp's targets. The tree's CMakeLists.txt includes this once they are defined.
set(AMBIENT_DIR ${CMAKE_CURRENT_LIST_DIR})
get_filename_component(AMBIENT_TREE ${AMBIENT_DIR} DIRECTORY)

function(ambient_add target)
    if (TARGET ${target})
        list(TRANSFORM ARGN PREPEND ${AMBIENT_DIR}/)
        file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
        target_sources(${target} PRIVATE ${sources})
        # Some trees compile a target's sources as one, where the local names of two files would clash.
        set_property(SOURCE ${sources} TARGET_DIRECTORY ${target} PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
    endif()
endfunction()

target_include_directories(llama PUBLIC $<BUILD_INTERFACE:${AMBIENT_TREE}>)
ambient_add(llama core/*.cpp cpu/*.cpp text/grammar.cpp state/*.cpp graph/*.cpp draft/*.cpp cache/*.cpp)
# Some trees apply the chat template in the common library.
set(AMBIENT_PROMPTS api/prompt.cpp api/schema.cpp api/pattern.cpp)
set(AMBIENT_ROUTES api/routes.cpp api/requests.cpp api/messages.cpp api/responses.cpp)
ambient_add(llama-common text/tokenise.cpp server/flags.cpp server/last-words.cpp ${AMBIENT_PROMPTS})
ambient_add(server-context cache/slots/*.cpp server/report.cpp ${AMBIENT_ROUTES})

if (TARGET server-context)
    target_include_directories(server-context PRIVATE ${AMBIENT_TREE}/tools/server)
    # The JSON library is slow to optimise, and a request spends little time in these files.
    file(GLOB api_sources ${AMBIENT_DIR}/api/*.cpp)
    set_property(SOURCE ${api_sources} TARGET_DIRECTORY llama-common server-context
                 APPEND PROPERTY COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU,Clang>:-O1>)
endif()

if (TARGET ggml-cuda)
    target_sources(ggml-cuda PRIVATE ${AMBIENT_DIR}/cuda/backend.cu)
    # For these two files alone, so that upstream's kernels keep their command lines and a compiler cache serves them.
    set_property(SOURCE ${AMBIENT_DIR}/cuda/backend.cu ${AMBIENT_TREE}/ggml/src/ggml-cuda/ggml-cuda.cu
                 TARGET_DIRECTORY ggml-cuda APPEND PROPERTY INCLUDE_DIRECTORIES ${AMBIENT_TREE})
endif()
